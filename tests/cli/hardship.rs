//! The command with little memory, and signalled at awkward moments.
#![cfg(target_os = "linux")]

use crate::command::failed;
use crate::*;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

fn within(kib: usize, folder: &Folder, line: &str) -> Command {
    let mut command = folder.command(line);
    let limit = libc::rlimit { rlim_cur: (kib << 10) as _, rlim_max: (kib << 10) as _ };
    // SAFETY: the closure makes one system call, with a live `rlimit`.
    unsafe { command.pre_exec(move || Ok(_ = libc::setrlimit(libc::RLIMIT_AS, &limit))) };
    command
}

/// The least limit under which the command runs at all.
fn least_kib(folder: &Folder) -> usize {
    let starts = |&kib: &usize| within(kib, folder, "--version").output().is_ok_and(|output| output.status.success());
    (4096..).step_by(256).find(starts).unwrap()
}

#[test]
fn too_little_memory_is_status_1() {
    let folder = Folder::new();
    folder.stdout("train --epochs 1 --save weights");
    let least = least_kib(&folder);
    for line in [
        "train --threads 2 --epochs 1 --checkpoint run",
        "train --threads 4 --epochs 1 --model sage --fanout 3,3",
        "infer --threads 2 --weights weights --out logits.csv",
        "partition --parts 2 --out parts",
    ] {
        folder.stdout(line);
        let mut failures = 0;
        for kib in (least..least + 20_000).step_by(300) {
            let output = within(kib, &folder, line).output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            let is_clear = message.contains("error: ") && !message.contains("GCC") && !message.contains("panicked");
            assert!(
                output.status.success() || output.status.code() == Some(1) && is_clear,
                "{kib}: {line}: {output:?}"
            );
            failures += usize::from(!output.status.success());
        }
        assert!(failures > 0, "{line}");
    }
}

#[test]
fn a_compiler_that_is_short_of_memory_is_not_called_old() {
    let folder = Folder::new();
    compiler(&folder, "ulimit -v 4096");
    let mut command = within(400 << 10, &folder, "train --threads 1");
    failed(&compiling(&mut command, &folder).wait_with_output().unwrap(), 1, "limit of 400 MiB...ulimit -v");
}

/// Makes `cc` a compiler that runs `first` first.
fn compiler(folder: &Folder, first: &str) {
    // Written by another process: a file that a thread of ours had open during a fork could not be run.
    let script = format!("#!/bin/sh\n{first}\nexec cc \"$@\"\n");
    let mut write = Command::new("sh");
    assert!(write.args(["-c", r#"printf %s "$0" > "$1""#, &script]).arg(folder.path("cc")).status().unwrap().success());
    std::fs::set_permissions(folder.path("cc"), PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::create_dir_all(folder.path("tmp")).unwrap();
}

/// Starts a command in a process group of its own, with the folder's compiler, cache and temporary files.
fn compiling(command: &mut Command, folder: &Folder) -> Child {
    command.envs(
        [("SUNSTAR_CC", "cc"), ("SUNSTAR_CACHE", "cache"), ("TMPDIR", "tmp")]
            .map(|(name, path)| (name, folder.path(path))),
    );
    command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn an_interrupt_while_kernels_compile_loses_nothing() {
    let folder = Folder::new();
    folder.stdout("train --layers 1 --epochs 2 --checkpoint run --save weights");
    let files = || ["run", "weights"].map(|name| folder.read(name));
    let before = files();
    // The first is Ctrl-C at a terminal. After the second, to the command alone, the kernels are built.
    for (signal, lines) in [("kill -INT 0", 4), ("mkdir sent 2> /dev/null && kill -INT $PPID", 1)] {
        compiler(&folder, signal);
        let all = [
            "train --layers 1 --checkpoint run --save weights",
            "train --checkpoint run --resume --save weights",
            "infer --weights weights --out logits.npy",
            "doctor --json",
        ];
        for line in &all[..lines] {
            let output = compiling(&mut folder.command(line), &folder).wait_with_output().unwrap();
            failed(&output, 130, "stopped by a signal");
            assert!(!String::from_utf8_lossy(&output.stderr).contains("error"), "{output:?}");
            assert!(files() == before && !folder.path("run.old").exists() && !folder.path("logits.npy").exists());
            assert_eq!(folder.path("tmp").read_dir().unwrap().count(), 0);
        }
    }
    let mut again = folder.command("train --layers 1 --epochs 2 --save again");
    assert!(compiling(&mut again, &folder).wait().unwrap().success() && folder.read("again") == before[1]);
}

#[test]
fn an_interrupt_while_the_evaluation_compiles_saves_the_steps() {
    let (folder, line) = (Folder::new(), "train --layers 1 --patience 9 --eval-every 3 --checkpoint-every 1");
    compiler(&folder, "[ -e run ] && mkdir sent 2> /dev/null && kill -INT 0");
    let output = compiling(&mut folder.command(&format!("{line} --checkpoint run")), &folder).wait_with_output();
    failed(&output.unwrap(), 130, "stopped after 3 steps");
    folder.stdout(&format!("{line} --checkpoint unbroken --epochs 3"));
    assert!(folder.read("run") == folder.read("unbroken"));
}

fn signal(child: &Child, signal: libc::c_int) {
    // SAFETY: it takes no pointer, and the child has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as _, signal) }, 0);
}

#[test]
fn an_interrupt_while_data_is_read_does_not_wait() {
    let folder = Folder::new();
    assert!(Command::new("mkfifo").arg(folder.path("weights")).status().unwrap().success());
    for line in [
        "train --init weights",
        "infer --weights weights --out out.npy",
        "partition --parts 2 --owners weights --out out",
    ] {
        let child = folder.command(line).stderr(Stdio::piped()).spawn().unwrap();
        // This returns once the command has opened the other end.
        let _silent = std::fs::File::create(folder.path("weights")).unwrap();
        signal(&child, libc::SIGINT);
        failed(&child.wait_with_output().unwrap(), 130, "stopped by a signal");
    }
}

#[test]
fn a_hang_up_under_nohup_is_ignored() {
    let folder = Folder::new();
    let mut command = folder.command("train --layers 1 --epochs 300 --checkpoint run --checkpoint-every 1");
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGHUP, libc::SIG_IGN))) };
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        if folder.path("run").exists() {
            signal(&child, libc::SIGHUP);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success());
}
