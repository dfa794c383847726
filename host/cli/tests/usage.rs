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
        (&["run", "--platform", "tdx", "true"], "direct", 125, "the platforms are"),
        (&["run", "true"], "model", 125, "CLOISTER_PLATFORM"),
        (&["run", "--attested-tls", "localhost", "true"], "direct", 125, "takes an enclave"),
        (&["run", "--key-server", "https://127.0.0.1:1", "true"], "sgx-model", 125, "needs a manifest"),
        (&["run", "--statistics", "/no/folder", "true"], "sgx-model", 125, "cannot write to /no/folder"),
        (&["edl", "Cargo.toml"], "direct", 125, "Cargo.toml:1:1: expected `enclave`"),
        (&["guardian", "run", "--env", "=1", "true"], "direct", 125, "NAME is empty"),
        (&["init", "-o", "a", "--from-gramine", "b", "--seal", "signer"], "direct", 125, "--seal"),
        (&["sem", "serve"], "direct", 125, "runs on `sgx` or `sgx-model`"),
        (&["sem", "measure", "--threads", "65"], "direct", 125, "give from 2 to 64"),
        (&["sem", "serve", "--binding", "thread"], "sgx-model", 125, "give `process` or `semaphore`"),
        (&["sem", "serve", "--allow-user", "no such user"], "sgx-model", 125, "there is no such user"),
        (&["sem", "status", "--socket", "no such socket"], "sgx-model", 125, "start it with `cloister sem serve`"),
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
fn help_completions_and_man_pages_describe_the_commands() {
    let folder = tempfile::tempdir().unwrap();
    let printed = |arguments: &[&str]| {
        let output = cloister(arguments, "direct");
        assert!(output.status.success(), "{arguments:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(printed(&["volume", "put", "--help"]).contains("Example"));
    assert!(["bash", "fish", "zsh"].iter().all(|shell| printed(&["completions", shell]).contains("key-file")));
    printed(&["man-pages", &folder.path().join("a b").to_string_lossy()]);
    assert!(std::fs::read_to_string(folder.path().join("a b/cloister-volume-put.1")).unwrap().contains("Example"));
}

#[test]
fn inspect_names_the_keys_that_it_cannot_show() {
    let folder = tempfile::tempdir().unwrap();
    for kind in ["volume", "guardian"] {
        let key = folder.path().join(kind).display().to_string();
        assert!(cloister(&["key", "new", &format!("--{kind}"), &key], "direct").status.success());
        let message = String::from_utf8(cloister(&["inspect", &key], "direct").stderr).unwrap();
        assert!(message.contains(&format!("is a key for `cloister {kind}`")), "{message}");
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

#[test]
fn sgx_runs_if_the_doctor_says_so_and_otherwise_names_what_is_missing() {
    let report: serde_json::Value = serde_json::from_slice(&cloister(&["doctor", "--json"], "direct").stdout).unwrap();
    let (sgx, features) = (&report["platforms"]["sgx"], &report["features"]);
    assert_eq!(features["sgx_driver"]["available"], std::path::Path::new("/dev/sgx_enclave").exists());
    for output in
        [cloister(&["run", "--platform", "sgx", "echo", "ran"], "direct"), cloister(&["run", "echo", "ran"], "sgx")]
    {
        let message = String::from_utf8_lossy(&output.stderr);
        match sgx["missing"][0].as_str() {
            None => assert_eq!(output.stdout, b"ran\n", "{message}"),
            Some(lack) => {
                assert_eq!((output.status.code(), &output.stdout[..]), (Some(125), &b""[..]), "{message}");
                assert!(message.contains(features[lack]["detail"].as_str().unwrap()), "{message}");
            }
        }
    }
    let caveat = "not yet been run on hardware";
    assert!(sgx["caveat"].as_str().unwrap().contains(caveat));
    assert!(String::from_utf8_lossy(&cloister(&["doctor"], "direct").stdout).contains(caveat));
}
