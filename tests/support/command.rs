//! Running the `sunstar` command.

use std::process::{Command, Output};

/// The command, with an environment in which nothing can be downloaded.
pub fn sunstar() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sunstar"));
    command.env("SUNSTAR_MIRROR", "no address").env("NO_PROXY", "*").env("no_proxy", "*");
    for proxy in ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"] {
        command.env_remove(proxy).env_remove(proxy.to_lowercase());
    }
    command
}

#[track_caller]
pub fn json(output: &Output) -> serde_json::Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
pub fn failed(output: &Output, status: i32, expected: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(status), &[][..]), "{message}");
    assert!(expected.split("...").all(|part| message.contains(part)), "expected {expected:?}, got: {message}");
}
