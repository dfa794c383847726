//! What each operation costs under the Guardian, in instructions and traps that QEMU emulates.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{command, execute, guardian, product};

/// QEMU then advances the guest's clock by a nanosecond for each instruction, at any level.
const COUNTING: &str = "--qemu -icount --qemu shift=0,sleep=off";

/// An operation's name, instructions and traps.
type Row = (String, f64, f64);

pub fn run() -> Result<()> {
    let (tools, cloister, folder) = (guardian::Tools::install()?, product()?, tempfile::tempdir()?);
    let mut gcc = command("aarch64-linux-gnu-gcc -O2 -static bench/guardian.c -o");
    execute(gcc.arg(folder.path().join("plain")))?;
    let cloister = |words: &str| {
        let mut command = Command::new(&cloister);
        command.arg("guardian").args(words.split(' ')).current_dir(&folder).env("XDG_CONFIG_HOME", folder.path());
        tools.lend_to(&mut command).stdin(Stdio::null()).stderr(Stdio::inherit());
        command
    };
    execute(&mut cloister("adapt plain -o adapted"))?;
    let measure = |program| {
        let output = cloister(&format!("run {COUNTING} {program}")).output()?;
        ensure!(output.status.success(), "the benchmark failed in the guest ({})", output.status);
        String::from_utf8(output.stdout)?.lines().map(parse).collect::<Result<Vec<_>>>()
    };
    let (bare, beside) = (measure("--unprotected --no-guardian plain")?, measure("--unprotected plain")?);
    let protected = measure("adapted")?;

    println!("Emulated by QEMU: these are counts, and not times on any processor.\n");
    println!("| Operation | Instructions with no Guardian | Unprotected | Traps | Protected | Traps |");
    println!("|---|---|---|---|---|---|");
    for (((name, base, _), beside), protected) in bare.iter().zip(&beside).zip(&protected) {
        let cells = |(_, instructions, traps): &Row| format!("{instructions} ({:.2}) | {traps}", instructions / base);
        println!("| {name} | {base} | {} | {} |", cells(beside), cells(protected));
    }
    Ok(())
}

fn parse(line: &str) -> Result<Row> {
    let [name, instructions, traps] = Vec::from_iter(line.split('\t')).try_into().ok().context("a line is garbled")?;
    Ok((name.to_owned(), instructions.parse()?, traps.parse()?))
}
