//! `cloister volume`, driven by the scripts in `tests/volumes`.

use std::fs::{self, File};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use cloister_tests::compile::files_in;
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{self, Skip};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/volumes");

fn main() -> Result<ExitCode> {
    let mut tests = Vec::new();
    for script in files_in(Path::new(SCRIPTS), "sh")? {
        let name = script.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let needs_fuse = name.starts_with("mount");
        if User::unprivileged() != User::Current && !needs_fuse {
            let script = script.clone();
            tests.push(suite::test(format!("{name} as a user"), move || run(&script, User::Ordinary)));
        }
        tests.push(suite::test(name, move || {
            if needs_fuse && (User::unprivileged() == User::Current || File::open("/dev/fuse").is_err()) {
                return Err(Skip("mounting needs root and /dev/fuse").into());
            }
            run(&script, User::Current)
        }));
    }
    Ok(suite::run(tests))
}

fn run(script: &Path, user: User) -> Result<()> {
    let scratch = Scratch::new()?;
    let binary = scratch.install(product::binary()?, "cloister")?;
    let text = fs::read_to_string(Path::new(SCRIPTS).join("prelude.bash"))? + &fs::read_to_string(script)?;
    let mut command = user.command(&scratch, "bash")?;
    command.args(["-c", &(text + "echo done")]).env("CLOISTER", binary).run()?.success()?.prints("done\n").map(drop)
}
