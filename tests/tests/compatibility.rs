//! The system call table, the page that is made from it, and the differential programs agree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, ensure};
use cloister_abi::syscalls;
use cloister_tests::compile::{Linking, compile, differential_programs};
use cloister_tests::configuration::{Configuration, System};
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

cloister_tests::suite![the_page_is_current, every_call_is_made_by_a_differential_program];

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/compatibility.md");
/// The page is written by hand up to here.
const MARK: &str =
    "<!-- The rest is generated: CLOISTER_UPDATE=1 cargo test -p cloister-tests --test compatibility page -->\n";

/// What is missing from each implemented call, by name.
fn implemented() -> Result<BTreeMap<&'static str, Option<&'static str>>> {
    let name =
        |number: u32| syscalls::lookup(number as usize).map(|call| call.name).context("a row has an unknown number");
    cloister_kernel::calls().map(|call| Ok((name(call.number)?, call.missing))).collect()
}

fn paragraph<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    names.chunks(6).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n")
}

fn tables() -> Result<String> {
    let calls = implemented()?;
    let full: Vec<_> = calls.iter().filter(|(_, missing)| missing.is_none()).map(|(&name, _)| name).collect();
    let partial: Vec<_> =
        calls.iter().filter_map(|(name, &missing)| Some(format!("| `{name}` | {} |\n", missing?))).collect();
    let absent: BTreeSet<_> = syscalls::all().map(|call| call.name).filter(|name| !calls.contains_key(name)).collect();
    Ok(format!(
        "\n## System calls\n\nOf x86-64 Linux's {} calls, {} are implemented: {} in full and {} in part.\n\
         \n### Partial\n\n| Call | What is missing |\n|---|---|\n{}\
         \n### Absent\n\nEach gives ENOSYS.\n\n{}\n\
         \n### Full\n\n{}\n",
        calls.len() + absent.len(),
        calls.len(),
        full.len(),
        partial.len(),
        partial.concat(),
        paragraph(absent),
        paragraph(full),
    ))
}

fn the_page_is_current() -> Result<()> {
    let page = fs::read_to_string(PAGE)?;
    let (introduction, found) = page.split_once(MARK).context("the page has lost its mark")?;
    if std::env::var_os("CLOISTER_UPDATE").is_some() {
        return Ok(fs::write(PAGE, [introduction, MARK, &tables()?].concat())?);
    }
    ensure!(found == tables()?, "docs/compatibility.md is out of date. {MARK}");
    Ok(())
}

fn every_call_is_made_by_a_differential_program() -> Result<()> {
    let mut untested: BTreeSet<_> = implemented()?.into_keys().collect();
    for source in differential_programs()? {
        let scratch = Scratch::new()?;
        let program = scratch.install(&compile(&source, Linking::Pie, env!("CARGO_TARGET_TMPDIR"))?, "program")?;
        let traced = Configuration::on(System::Cloister(&["--trace", "--log-file", "../trace"]));
        traced.command(&scratch, program)?.run()?.success().with_context(|| source.display().to_string())?;
        for line in BufReader::new(File::open(scratch.path().join("trace"))?).lines() {
            // Such as `[2] close(3) = 0`.
            untested.remove(line?.split([' ', '(']).nth(1).unwrap_or_default());
        }
    }
    ensure!(untested.is_empty(), "no differential program makes these calls: {untested:?}");
    Ok(())
}
