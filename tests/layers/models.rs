//! The command's models, whose weights pass to and from PyG.

use crate::support::assert_close;
use crate::{TOLERANCE, fixture};
use std::path::Path;
use std::process::Command;

/// Runs a command on PyG's weights, and has it write `written`.
fn sunstar(kind: &str, flags: &str, [read, write]: [&str; 2], written: &Path) {
    let heads = if ["gat", "gatv2", "transformer"].contains(&kind) { "--heads 3" } else { "" };
    let mut command = Command::new(env!("CARGO_BIN_EXE_sunstar"));
    command.args(format!("{flags} --model {kind} --hidden 5 {heads}").split_whitespace());
    command.arg("--data").arg(fixture::path("graph.npz"));
    command.arg(read).arg(fixture::weights(&format!("model_{kind}"))).arg(write).arg(written);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn assert_infers_as_pyg(kind: &str) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("logits.npy");
    sunstar(kind, "infer --device cpu", ["--weights", "--out"], &file);
    let bytes = std::fs::read(file).unwrap();
    let header_end = 10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]));
    let logits: Vec<f64> = bytes[header_end..].as_chunks().0.iter().map(|&x| f32::from_le_bytes(x).into()).collect();
    assert_close("the logits", &logits, &fixture::one(&format!("model_{kind}"), "logits").numbers, TOLERANCE);
}

/// After the same two steps, our file holds what PyG's `state_dict` does.
fn assert_saves_as_pyg(kind: &str) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("weights.safetensors");
    let flags = "train --device reference --optimizer sgd --lr 0.1 --dropout 0 --epochs 2";
    sunstar(kind, flags, ["--init", "--save"], &file);
    let (saved, expected) = (fixture::read(&file), fixture::all(&format!("model_{kind}"), "final"));
    assert_eq!(Vec::from_iter(saved.keys()), Vec::from_iter(expected.keys()));
    for (name, expected) in expected {
        assert_eq!(saved[name].shape, expected.shape, "the shape of {name}");
        assert_close(name, &saved[name].numbers, &expected.numbers, TOLERANCE);
    }
}

macro_rules! models {
    ($($kind:ident)*) => {$(
        mod $kind {
            #[test]
            fn infers_as_pyg() {
                super::assert_infers_as_pyg(stringify!($kind));
            }

            #[test]
            fn saves_as_pyg() {
                super::assert_saves_as_pyg(stringify!($kind));
            }
        }
    )*};
}

models!(gcn gat gatv2 transformer sage gin appnp);
