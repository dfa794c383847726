//! The examples, built as their readers would, and each host with each enclave.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, anyhow};
use cloister_tests::product;
use cloister_tests::run::Run;

use crate::build::{self, ROOT, sdk};

const OUTPUT: &str = "wrong PIN; 2 tries left\nthe secret is: under the mat\n";

pub fn run() -> Result<()> {
    build::ALL.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    let folder = tempfile::tempdir()?;
    let at = |name| folder.path().join(name);
    for name in ["Makefile", "vault.edl", "enclave.c", "host.c"] {
        fs::copy(Path::new(ROOT).join("examples/embed-c").join(name), at(name))?;
    }
    std::os::unix::fs::symlink(sdk(), at("sdk"))?;
    std::os::unix::fs::symlink(product::binary()?, at("cloister"))?;
    let path = env::join_paths([folder.path().into()].into_iter().chain(env::split_paths(&env::var("PATH")?)))?;
    Command::new("make")
        .args(["-s", "SDK=sdk"])
        .current_dir(&folder)
        .env("PATH", path)
        .run()?
        .success()?
        .prints(OUTPUT)?;

    let (c_host, rust_host) = (at("build/host"), Path::new(env!("CARGO_BIN_EXE_capsule_test_example")));
    let host = |host: &Path, enclave: &Path| {
        Command::new(host).arg(enclave).env("PATH", sdk().join("bin")).env("LD_LIBRARY_PATH", sdk().join("lib")).run()
    };
    let rust_enclave = build::path("embed-rust-enclave");
    for (program, enclave) in [(&*c_host, &rust_enclave), (rust_host, &rust_enclave), (rust_host, &at("build/enclave"))]
    {
        host(program, enclave)?.success()?.prints(OUTPUT)?;
    }
    host(&c_host, &build::path("kinds"))?.exits(1)?.complains("built from another EDL file")?;
    host(&c_host, &at("missing"))?.exits(1)?.complains("cannot read").map(drop)
}
