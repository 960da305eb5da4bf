//! The command, run as a user runs it.

#[path = "../support/command.rs"]
mod command;
mod commands;
mod files;
mod hardship;
mod kernels;
mod learning;
mod profile;
mod programs;
mod runs;
mod tasks;

use command::sunstar;
use serde_json::Value;
use std::path::PathBuf;
use std::process::{Command, Output};

/// A scratch folder to run the command in.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// `line` is split at spaces. Training and inference are on the CPU, unless it names a device.
    fn command(&self, line: &str) -> Command {
        let mut command = sunstar();
        command.current_dir(self.0.path()).args(line.split_whitespace());
        if ["train", "infer"].iter().any(|name| line.starts_with(name)) && !line.contains("--device") {
            command.args(["--device", "cpu"]);
        }
        command
    }

    fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        command::json(&self.run(&format!("{line} --json")))
    }

    #[track_caller]
    fn stdout(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_same_losses(found: &Value, expected: &Value, tolerance: f64) {
    let (found, expected) = (numbers(&found["loss"]), numbers(&expected["loss"]));
    approx::assert_relative_eq!(found[..], expected[..], max_relative = tolerance);
}
