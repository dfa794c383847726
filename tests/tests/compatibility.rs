//! The tables of calls, the pages that are made from them, and the differential programs agree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, ensure};
use cloister_abi::syscalls;
use cloister_hostcall::Risk;
use cloister_tests::compile::{Linking, compile, differential_programs};
use cloister_tests::configuration::{Configuration, System};
use cloister_tests::page;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    the_page_of_system_calls_is_current,
    the_page_of_host_calls_is_current,
    every_call_is_made_by_a_differential_program
];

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

fn the_page_of_system_calls_is_current() -> Result<()> {
    page::check("compatibility", &tables()?)
}

fn the_page_of_host_calls_is_current() -> Result<()> {
    let mut text = String::new();
    for &risk in Risk::ALL {
        let calls: Vec<_> = cloister_hostcall::calls().filter(|call| call.risk == risk).collect();
        let (title, meaning) = risk.describe();
        text += &format!("\n## {title} ({})\n\n{meaning}\n\n| Call | What it does |\n|---|---|\n", calls.len());
        // The brackets are links in Rust's documentation.
        text.extend(calls.iter().map(|call| format!("| `{}` |{} |\n", call.name, call.doc.replace(['[', ']'], ""))));
    }
    page::check("host-calls", &text)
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
