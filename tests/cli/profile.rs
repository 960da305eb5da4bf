//! What the profiler writes.

use crate::*;

/// The frames and the count of each line.
fn stacks(text: &str) -> Vec<(&str, u64)> {
    text.lines().map(|line| line.rsplit_once(' ').unwrap()).map(|(stack, n)| (stack, n.parse().unwrap())).collect()
}

#[test]
fn the_environment_variable_appends_folded_stacks() {
    let folder = Folder::new();
    let run = || {
        let status = folder.command("train --epochs 2").env("SUNSTAR_PROFILE", "stacks").output().unwrap().status;
        assert!(status.success());
        folder.text("stacks")
    };
    let (first, both) = (run(), run());
    assert!(both.starts_with(&first) && both.len() > first.len());
    for frames in [&["trace"][..], &["fuse"], &["compile"], &["step", "convs.0", ".rs:", "sweep"]] {
        let has = |(stack, _): &(&str, u64)| frames.iter().all(|frame| stack.contains(frame));
        assert!(stacks(&first).iter().any(has), "{frames:?} in {first}");
    }
}

#[test]
fn the_flag_writes_a_flame_graph_a_timeline_and_a_table() {
    let folder = Folder::new();
    let profiled = folder.json("train --model gat --epochs 3 --profile out");
    assert_same_losses(&profiled, &folder.json("train --model gat --epochs 3"), 0.0);
    assert!(folder.text("out/flame.svg").contains("convs.1"));

    // Two layers of three sweeps each, but the wide one's last is relayed by the sweep before it.
    let table = folder.text("out/kernels.txt");
    // A step of a wave has its number first.
    let names_a_sweep =
        |name: &str| name.trim_start_matches(|letter: char| !letter.is_alphabetic()).starts_with("sweep ");
    assert_eq!(
        table.lines().filter(|line| line.contains("GB/s") && line.split("  ").any(names_a_sweep)).count(),
        5,
        "{table}"
    );
    let timeline: Value = serde_json::from_slice(&folder.read("out/timeline.json")).unwrap();
    let is_sweep = |event: &&Value| {
        event["args"]["within"].as_str().unwrap().contains("step > ") && names_a_sweep(event["name"].as_str().unwrap())
    };
    assert_eq!(timeline["traceEvents"].as_array().unwrap().iter().filter(is_sweep).count(), 3 * 5);
}
