//! A run is never lost: checkpoints, signals, a full disk and early stopping.
#![cfg(unix)]

use crate::command::failed;
use crate::*;
use std::process::{Child, Stdio};
use std::time::Duration;

const BATCHED: &str = "--model sage --fanout 3,3 --batch-size 32";

#[test]
fn a_resumed_run_has_the_bytes_of_an_unbroken_one() {
    for flags in ["--model gat", "--model gcn --patience 50", BATCHED] {
        let folder = Folder::new();
        folder.stdout(&format!("train {flags} --seed 3 --epochs 7 --threads 1 --checkpoint one --save unbroken"));
        folder.stdout(&format!("train {flags} --seed 3 --epochs 3 --threads 2 --checkpoint two"));
        let rest =
            folder.json(&format!("train {flags} --epochs 7 --threads 3 --checkpoint two --resume --save resumed"));
        assert_eq!(numbers(&rest["loss"]).len(), 4);
        assert!(
            folder.read("resumed") == folder.read("unbroken") && folder.read("one") == folder.read("two"),
            "{flags}"
        );
    }
}

/// Starts a run without end, and waits for its first checkpoint.
fn endless(folder: &Folder, flags: &str) -> Child {
    let mut command = folder.command(&format!("train {flags} --epochs 100000000 --checkpoint run"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !folder.path("run").exists() {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(2));
    }
    child
}

/// The checkpoint `run` goes on to the same weights as a run that was never stopped.
fn assert_resumes(folder: &Folder, flags: &str) {
    let bytes = folder.read("run");
    let text = String::from_utf8_lossy(&bytes);
    let digits: String = text.split_once("steps=").unwrap().1.chars().take_while(char::is_ascii_digit).collect();
    let line = format!("train {flags} --epochs {}", digits.parse::<u64>().unwrap() + 1);
    folder.stdout(&format!("{line} --checkpoint run --resume --save resumed"));
    folder.stdout(&format!("{line} --save unbroken"));
    assert!(folder.read("resumed") == folder.read("unbroken"));
}

#[test]
fn an_interrupt_saves_and_stops() {
    for flags in ["--model gcn", BATCHED] {
        let folder = Folder::new();
        let child = endless(&folder, flags);
        assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
        failed(&child.wait_with_output().unwrap(), 130, "stopped after");
        assert_resumes(&folder, flags);
    }
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_checkpoint() {
    for delay in [0, 3, 7, 13, 29] {
        let folder = Folder::new();
        let mut child = endless(&folder, "--checkpoint-every 1");
        std::thread::sleep(Duration::from_millis(delay));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_resumes(&folder, "");
    }
}

/// A limit on a file's size fails a write as a full disk does.
fn on_a_full_disk(folder: &Folder, line: &str) -> std::process::Output {
    let script = format!(r#"trap '' XFSZ; ulimit -f 4; exec "$0" {line}"#);
    let mut limited = Command::new("sh");
    limited.args(["-c", &script, env!("CARGO_BIN_EXE_sunstar")]).current_dir(folder.path("")).output().unwrap()
}

#[test]
fn a_full_disk_leaves_the_last_good_file() {
    let folder = Folder::new();
    folder.stdout("train --epochs 2 --checkpoint run");
    let good = folder.read("run");
    failed(&on_a_full_disk(&folder, "train --device cpu --epochs 4 --checkpoint run --resume"), 1, "cannot write run");
    assert!(folder.read("run") == good);
    assert_eq!(folder.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn a_full_disk_leaves_the_earlier_partition() {
    let folder = Folder::new();
    folder.stdout("partition --parts 2 --out parts");
    let contents =
        || ["sunstar-partition.json", "part-0.safetensors"].map(|name| folder.read(&format!("parts/{name}")));
    let good = contents();
    failed(&on_a_full_disk(&folder, "partition --parts 3 --out parts"), 1, "cannot write");
    assert!(contents() == good);
    assert_eq!(folder.path("parts").read_dir().unwrap().count(), 3);
}

#[test]
fn a_new_run_keeps_the_earlier_checkpoint() {
    let folder = Folder::new();
    folder.stdout("train --epochs 5 --checkpoint run");
    let earlier = folder.read("run");
    folder.stdout("train --epochs 2 --checkpoint run --checkpoint-every 1");
    let second = folder.read("run");
    assert!(folder.read("run.old") == earlier && second != earlier);
    folder.stdout("train --epochs 1 --checkpoint run --init run.old");
    assert!(folder.read("run.old") == earlier && folder.read("run.old2") == second);
    failed(&folder.run("train --epochs 1 --checkpoint run --save run.old3"), 1, "would replace another output");
    failed(&folder.run("train --epochs 1 --init run --save run"), 1, "would replace an input");
}

#[test]
fn patience_waits_for_an_evaluation() {
    // The accuracy rises all through these epochs.
    let report = Folder::new().json("train --patience 3 --eval-every 20 --epochs 47");
    assert_eq!((numbers(&report["loss"]).len(), report["best_epoch"].as_u64()), (47, Some(47)));
}

#[test]
fn patience_stops_early_with_the_best_weights() {
    let folder = Folder::new();
    let report = folder.json("train --patience 30 --epochs 1000 --save best");
    let best = report["best_epoch"].as_u64().unwrap();
    assert_eq!(numbers(&report["loss"]).len() as u64, best + 30);
    folder.stdout(&format!("train --epochs {best} --save same"));
    assert!(folder.read("best") == folder.read("same"));
    let score = |epochs: u64| folder.json(&format!("train --epochs {epochs}"))["val_accuracy"].as_f64().unwrap();
    assert!(
        [best - 1, best + 1, best + 30]
            .into_iter()
            .all(|epochs| score(epochs) <= report["val_accuracy"].as_f64().unwrap())
    );
}

#[test]
fn resuming_from_plain_weights_starts_a_run_and_keeps_them() {
    let folder = Folder::new();
    folder.stdout("train --layers 1 --epochs 2 --seed 5 --save weights");
    let (weights, expected) = (folder.read("weights"), folder.json("train --epochs 3 --init weights"));
    assert_same_losses(&folder.json("train --epochs 3 --checkpoint weights --resume"), &expected, 0.0);
    assert!(folder.read("weights.old") == weights);
    assert_eq!(sunstar::Saved::open(folder.path("weights")).unwrap().steps(), Some(3));
}
