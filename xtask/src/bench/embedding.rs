//! `cargo xtask bench --embedding`: the cost of an embedded enclave's calls.

use std::path::Path;

use anyhow::Result;
use cloister_edl::{Edl, Language, Side};

use super::Options;
use crate::{command, execute, sdk};

const FOLDER: &str = "target/bench/embedding";

pub fn run(options: &Options) -> Result<()> {
    let sdk = sdk::build()?;
    let edl = Edl::read(Path::new("bench/embedding/calls.edl"), &cloister_edl::Options::default())?;
    for side in [Side::Trusted, Side::Untrusted] {
        edl.write(Language::C, side, Path::new(FOLDER))?;
    }
    let gcc = format!("gcc -O2 -Wall -Itarget/sdk/include -I{FOLDER} -Ltarget/sdk/lib");
    execute(&mut command(&format!(
        "{gcc} -static-pie -nostdlib -fno-stack-protector -o {FOLDER}/enclave bench/embedding/enclave.c \
         {FOLDER}/calls_t.c -lcloister_capsule_runtime"
    )))?;
    execute(&mut command(&format!(
        "{gcc} -o {FOLDER}/host bench/embedding/host.c {FOLDER}/calls_u.c -lcloister_capsule"
    )))?;
    println!("{}\n", super::machine()?);
    let mut host =
        command(&format!("{FOLDER}/host {FOLDER}/enclave target/sdk/bin/cloister-capsule {}", options.rounds));
    execute(host.env("LD_LIBRARY_PATH", sdk.join("lib")))
}
