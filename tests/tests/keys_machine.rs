//! The machine on which the tests of protection keys run.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::keys::WithKeys;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite;

suite![it_has_keys, a_command_is_as_on_this_machine];

fn it_has_keys() -> Result<()> {
    Command::new("grep").args(["-qw", "ospke", "/proc/cpuinfo"]).run_with_keys()?.success().map(drop)
}

fn a_command_is_as_on_this_machine() -> Result<()> {
    let scratch = Scratch::new()?;
    fs::write(scratch.work().join("in"), "file ")?;
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"cat in; echo "$WORD $0"; echo error >&2; echo made > out; exit 3"#, "a 'b'"]);
    shell.current_dir(scratch.work()).env("WORD", "é");
    shell.run_with_keys()?.exits(3)?.prints("file é a 'b'\n")?.complains("error")?;
    ensure!(fs::read(scratch.work().join("out"))? == b"made\n");
    ensure!(Command::new("sh").args(["-c", "kill -TERM $$"]).run_with_keys()?.status.signal() == Some(15));
    Ok(())
}
