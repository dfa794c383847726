//! The tutorials, replicas of a key server, and Kubernetes. They are our own tests, with no jobs to compare with Linux.

use std::path::Path;

use anyhow::Result;

use crate::packages::{Package, exists};
use crate::{command, execute};

pub const PACKAGES: &[Package] = &[
    ("curl", "curl"),
    ("openssl", "openssl"),
    ("postgresql", "/usr/lib/postgresql"),
    ("python3-numpy", "/usr/lib/python3/dist-packages/numpy"),
];

/// Runs the tests that take too long for every change. Each reports itself, and this returns the summary.
pub fn run(cloister: &Path) -> Result<&'static str> {
    let mut test =
        command("cargo test --locked --package cloister-tests --test deployment -- --ignored --test-threads=1");
    execute(test.env("CLOISTER_BIN", cloister))?;
    let has_cluster = ["etcd", "kube-apiserver", "kubectl"].into_iter().all(exists);
    Ok(if has_cluster {
        "no test failed"
    } else {
        "no test failed; kubernetes skipped: it needs etcd, kube-apiserver and kubectl"
    })
}
