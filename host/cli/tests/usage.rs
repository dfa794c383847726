//! What the command says before it starts a kernel.

#![cfg(test)]

use std::process::{Command, Output};

fn cloister(arguments: &[&str], platform: &str) -> Output {
    let mut command = Command::new("timeout");
    command.args(["30", env!("CARGO_BIN_EXE_cloister")]).args(arguments).env("CLOISTER_PLATFORM", platform);
    command.output().unwrap()
}

#[test]
fn a_mistake_gets_its_status_and_a_message_on_standard_error() {
    for (arguments, platform, status, words) in [
        (&["run"][..], "direct", 125, "PROGRAM"),
        (&["run", "--frobnicate", "true"], "direct", 125, "--frobnicate"),
        (&["run", "--env", "=1", "true"], "direct", 125, "NAME is empty"),
        (&["run", "--ro", "no such folder", "true"], "direct", 125, "cannot grant no such folder"),
        (&["run", "--platform", "sgx", "true"], "direct", 125, "only platform"),
        (&["run", "true"], "sgx-model", 125, "only platform"),
        (&["run", "no-such-program"], "direct", 127, "no-such-program: not found"),
        (&["run", "--env", "PATH=/nowhere", "true"], "direct", 127, "/nowhere"),
    ] {
        let output = cloister(arguments, platform);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{arguments:?}: {message}");
        assert!(message.contains(words) && output.stdout.is_empty(), "{arguments:?}: {message}");
    }
}

#[test]
fn every_help_has_an_example() {
    for arguments in [
        &["--help"][..],
        &["run", "--help"],
        &["doctor", "--help"],
        &["key", "new", "--help"],
        &["sign", "--help"],
        &["inspect", "--help"],
        &["volume", "--help"],
        &["volume", "put", "--help"],
    ] {
        let output = cloister(arguments, "direct");
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains("Example"),
            "{arguments:?}"
        );
    }
}

#[test]
fn the_doctor_agrees_with_linux() {
    let output = cloister(&["doctor", "--json"], "direct");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["platforms"]["direct"]["available"], output.status.success());
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    for (feature, flag) in [("fsgsbase", "fsgsbase"), ("xsave", "xsave"), ("protection_keys", "ospke")] {
        let is_listed = processor.split_whitespace().any(|word| word == flag);
        assert_eq!(report["features"][feature]["available"], is_listed, "{feature}");
    }
}
