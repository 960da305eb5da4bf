//! Exported programs, on machines with and without a compiler.

use crate::command::failed;
use crate::*;
use sha2::{Digest, Sha256};

/// Weights, their logits, and a program for these targets.
fn exported(targets: &str) -> Folder {
    let folder = Folder::new();
    folder.stdout("train --layers 1 --epochs 2 --undirected --save weights");
    folder.stdout("infer --weights weights --out expected.csv");
    folder.stdout(&format!("export --weights weights --out model {targets}"));
    folder
}

/// On a machine with no compiler and no cached kernel.
fn serve(folder: &Folder, flags: &str) -> Command {
    let mut command = folder.command(&format!("infer --out found.csv {flags}"));
    command.env("SUNSTAR_CACHE", folder.path("empty")).env("PATH", "").env_remove("SUNSTAR_CC");
    command
}

/// The file with other bytes in the place of `old`, under a checksum that fits.
fn rewritten(file: &[u8], old: &str, new: &str) -> Vec<u8> {
    let (mut file, at) = (file.to_vec(), file.windows(old.len()).position(|bytes| bytes == old.as_bytes()).unwrap());
    file[at..][..old.len()].copy_from_slice(new.as_bytes());
    let sum = Sha256::digest(&file[52..]);
    file[20..52].copy_from_slice(&sum);
    file
}

#[test]
fn a_program_runs_without_weights_or_a_compiler() {
    let folder = exported("");
    folder.stdout("export --weights weights --out again");
    assert!(folder.read("again") == folder.read("model"));
    std::fs::remove_file(folder.path("weights")).unwrap();
    let output = serve(&folder, "--program model").output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("trained with --undirected"));
    assert_eq!(folder.text("found.csv"), folder.text("expected.csv"));
    assert!(!folder.path("empty").exists());
    failed(&serve(&folder, "--program model --dtype f16").output().unwrap(), 1, "--dtype f32...--dtype f16");
    failed(&folder.run("infer --program model --weights model --out found.csv"), 2, "cannot be used with");
    failed(&folder.run("infer --program model --out model"), 1, "would replace an input");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_processor_takes_the_best_kernels_that_it_can_run() {
    let folder = exported("--target avx512");
    let on_baseline = |command: &mut Command| command.env("SUNSTAR_CPU", "baseline").output().unwrap();
    let expected = "model has kernels for avx512...lacks their instructions...up to baseline...needs a C compiler";
    failed(&on_baseline(&mut serve(&folder, "--program model")), 1, expected);
    assert!(!folder.path("found.csv").exists());
    assert!(on_baseline(&mut folder.command("infer --program model --out expected.csv")).status.success());

    for (targets, level) in [("avx512,baseline", "baseline"), ("baseline", "")] {
        folder.stdout(&format!("export --weights weights --out model --target {targets}"));
        assert!(serve(&folder, "--program model").env("SUNSTAR_CPU", level).output().unwrap().status.success());
        assert_eq!(folder.text("found.csv"), folder.text("expected.csv"));
    }
    failed(&folder.run("export --weights weights --out other --target mmx"), 1, "no target \"mmx\"...avx2...sm_90");
}

#[test]
fn another_release_builds_the_kernels_again() {
    let folder = exported("");
    let own = format!("{}+", env!("CARGO_PKG_VERSION"));
    let earlier = rewritten(&rewritten(&folder.read("model"), &own, &own.replace('+', "-")), "ss_kernel", "ss_broken");
    std::fs::write(folder.path("model"), earlier).unwrap();
    failed(&serve(&folder, "--program model").output().unwrap(), 1, "must be built again...needs a C compiler");
    folder.stdout("infer --program model --out found.csv");
    assert_eq!(folder.text("found.csv"), folder.text("expected.csv"));
}

#[test]
#[cfg(target_os = "linux")]
fn kernels_that_the_system_cannot_load_are_built_again() {
    let folder = exported("");
    std::fs::write(folder.path("model"), rewritten(&folder.read("model"), "\x7fELF", "\x7fELK")).unwrap();
    let expected = "saved kernels do not load here...invalid ELF header...needs a C compiler";
    failed(&serve(&folder, "--program model").output().unwrap(), 1, expected);
    folder.stdout("infer --program model --out found.csv");
    assert_eq!(folder.text("found.csv"), folder.text("expected.csv"));
}

#[test]
fn damaged_and_foreign_files_are_refused() {
    let folder = exported("");
    let whole = folder.read("model");
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    let cases = [
        (Vec::new(), "not a saved program"),
        (folder.read("weights"), "not a saved program"),
        (whole[..18].to_vec(), "damaged...cut short"),
        (whole[..whole.len() - 1].to_vec(), "damaged...cut short"),
        (flipped(whole.len() / 2), "damaged...checksum"),
        (flipped(16), "format 3...update Sunstar"),
        (rewritten(&whole, "Gather", "Gother"), "does not know...Gother...update Sunstar"),
    ];
    for (bytes, expected) in cases {
        std::fs::write(folder.path("bad"), bytes).unwrap();
        failed(&folder.run("infer --program bad --out found.csv"), 1, &format!("bad: ...{expected}"));
    }
    failed(&folder.run("infer --weights model --out found.csv"), 1, "this is a saved program...--program");
}
