//! The kernel cache, the C compiler and the processor's level.

use crate::command::{failed, json};
use crate::*;
use std::process::Stdio;

const TRAIN: &str = "train --layers 1 --epochs 3 --json";

fn train(folder: &Folder, cache: &str) -> Command {
    let mut command = folder.command(TRAIN);
    command.env("SUNSTAR_CACHE", folder.path(cache));
    command
}

fn entries(folder: &Folder) -> Vec<PathBuf> {
    let list = |path: PathBuf| path.read_dir().unwrap().map(|entry| entry.unwrap().path());
    list(folder.path("cache/kernels-v1/cpu")).flat_map(list).collect()
}

#[test]
fn processes_share_a_cache_and_mend_it() {
    let folder = Folder::new();
    let expected = json(&folder.run(TRAIN));
    let racing = [0, 1].map(|_| train(&folder, "cache").stdout(Stdio::piped()).spawn().unwrap());
    racing.into_iter().for_each(|child| assert_same_losses(&json(&child.wait_with_output().unwrap()), &expected, 0.0));

    let entries = entries(&folder);
    assert!(entries.iter().all(|entry| entry.extension().is_some_and(|end| end == "so")), "{entries:?}");
    let whole = [0, 1, 2].map(|at| std::fs::read(&entries[at]).unwrap());
    let flipped: Vec<u8> = whole[2].iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == 4200)).collect();
    for (entry, damaged) in entries.iter().zip([&[][..], &whole[1][..1000], &flipped]) {
        std::fs::write(entry, damaged).unwrap();
    }
    assert_same_losses(&json(&train(&folder, "cache").output().unwrap()), &expected, 0.0);
    assert!([0, 1, 2].map(|at| std::fs::read(&entries[at]).unwrap()) == whole);
}

#[test]
fn a_cache_that_cannot_be_written_only_costs_time() {
    let folder = Folder::new();
    // Unlike permissions, a file in the way stops the root user too.
    std::fs::write(folder.path("file"), "").unwrap();
    assert_same_losses(&json(&train(&folder, "file/cache").output().unwrap()), &json(&folder.run(TRAIN)), 0.0);
}

/// The steps of docs/serving.md.
#[test]
fn a_copied_cache_serves_new_graphs_without_a_compiler() {
    let folder = Folder::new();
    for (name, vertices) in [("small", 5), ("large", 3000)] {
        let edges: String = (0..2 * vertices).map(|edge| format!("{},{}\n", edge % vertices, edge % 3)).collect();
        let table: String = (0..vertices).map(|id| format!("{id},{},0.5,{}\n", id % 7, id % 2)).collect();
        std::fs::write(folder.path(&format!("{name}.csv")), format!("source,target\n{edges}")).unwrap();
        std::fs::write(folder.path(&format!("{name}-vertices.csv")), format!("id,a,b,label\n{table}")).unwrap();
    }
    let data = |name: &str| format!("--data {name}.csv --vertices {name}-vertices.csv --model gat --layers 1");
    let infer = |name: &str, cache: &str, path: &std::ffi::OsStr| {
        let mut command = folder.command(&format!("infer --weights weights --out {cache}.npy {}", data(name)));
        command.env("SUNSTAR_CACHE", cache).env("PATH", path).env_remove("SUNSTAR_CC").output().unwrap()
    };
    let usual = std::env::var_os("PATH").unwrap();
    folder.stdout(&format!("train --epochs 0 --save weights {}", data("large")));
    failed(&infer("large", "served", "".as_ref()), 1, "needs a C compiler...install GCC or Clang...SUNSTAR_CACHE");

    assert!(infer("small", "built", &usual).status.success());
    std::fs::rename(folder.path("built"), folder.path("served")).unwrap();
    assert!(infer("large", "served", "".as_ref()).status.success());
    assert!(infer("large", "fresh", &usual).status.success());
    assert!(folder.read("served.npy") == folder.read("fresh.npy"));
}

fn bytes(folder: &Folder) -> u64 {
    entries(folder).iter().map(|entry| entry.metadata().unwrap().len()).sum()
}

#[test]
fn the_cache_keeps_to_its_limit_by_evicting_what_was_used_longest_ago() {
    let folder = Folder::new();
    let expected = json(&train(&folder, "cache").output().unwrap());
    let used = entries(&folder);
    // Larger than all the rest, and younger until those are used again.
    let (unused, size) = (folder.path("cache/kernels-v1/cpu/other/unused.so"), 8 * bytes(&folder));
    std::fs::create_dir(unused.parent().unwrap()).unwrap();
    std::fs::write(&unused, vec![0; size as usize]).unwrap();
    std::fs::remove_file(folder.path("cache/kernels-v1/cpu.bytes")).unwrap();
    for (entry, days) in used.iter().map(|entry| (entry, 2)).chain([(&unused, 1)]) {
        let then = std::time::SystemTime::now() - std::time::Duration::from_secs(days * 86400);
        std::fs::File::open(entry).unwrap().set_modified(then).unwrap();
    }
    let limited = |limit: u64| {
        let mut command = train(&folder, "cache");
        command.env("SUNSTAR_CACHE_LIMIT", limit.to_string());
        command
    };
    let all = entries(&folder).len();
    json(&limited(0).env("PATH", "").env_remove("SUNSTAR_CC").output().unwrap());
    assert_eq!(entries(&folder).len(), all, "a machine with no compiler has evicted");

    std::fs::remove_file(&used[0]).unwrap();
    json(&limited(size).output().unwrap());
    assert!(!unused.parent().unwrap().exists() && used.iter().all(|entry| entry.exists()));

    // Neither has room for its own kernels, so each evicts what the other is about to load.
    let limit = bytes(&folder) / 3;
    used.iter().for_each(|entry| std::fs::remove_file(entry).unwrap());
    let racing = [0, 1].map(|_| limited(limit).stdout(Stdio::piped()).spawn().unwrap());
    racing.into_iter().for_each(|child| assert_same_losses(&json(&child.wait_with_output().unwrap()), &expected, 0.0));
    std::fs::remove_dir_all(folder.path("cache")).unwrap();
    json(&limited(limit).output().unwrap());
    assert!((1..=limit).contains(&bytes(&folder)));
    failed(&train(&folder, "new").env("SUNSTAR_CACHE_LIMIT", "lots").output().unwrap(), 1, "is \"lots\"...500M");
}

#[test]
fn a_compiler_that_fails_is_named() {
    let folder = Folder::new();
    failed(&train(&folder, "cache").env("SUNSTAR_CC", "false").output().unwrap(), 1, "false failed on a kernel");
}

#[test]
#[ignore = "needs Clang, which .ci/run installs"]
fn clang_gives_what_the_default_compiler_does() {
    let (folder, line) = (Folder::new(), "train --model gatv2 --epochs 3 --json");
    let with_clang = folder.command(line).env("SUNSTAR_CC", "clang").output().unwrap();
    assert_same_losses(&json(&with_clang), &json(&folder.run(line)), 1e-5);
}

#[test]
fn the_baseline_level_agrees_with_the_best() {
    let (folder, line) = (Folder::new(), "train --model gat --heads 3 --hidden 5 --epochs 3 --json");
    let at = |level: &str| folder.command(line).env("SUNSTAR_CPU", level).output().unwrap();
    assert_same_losses(&json(&at("baseline")), &json(&at("")), 1e-5);
    failed(&at("mmx"), 1, "SUNSTAR_CPU is \"mmx\"...baseline");
}

/// The process that loads a kernel need not have the compiler's own library, as Python has not.
#[test]
#[cfg(target_os = "linux")]
fn kernels_need_only_the_c_library() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    let strict = folder.path("strict-cc");
    std::fs::write(&strict, "#!/bin/sh\nexec cc \"$@\" -Wl,--no-undefined -lc\n").unwrap();
    std::fs::set_permissions(&strict, PermissionsExt::from_mode(0o755)).unwrap();
    json(&train(&folder, "cache").env("SUNSTAR_CC", strict).env("SUNSTAR_CPU", "baseline").output().unwrap());
}
