//! A program overflows its own buffers in many ways. Without guards each works, and as a domain none gets out.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cloister_tests::compile::GUESTS;
use cloister_tests::configuration::System;
use cloister_tests::host::family;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{Skip, Trial};
use rustix::process::Pid;

use crate::TOOLCHAIN;

const MANUAL: &str = include_str!("../../../docs/overflows.md");

/// The compiler's own defences are off, so that only a domain's are left.
const FLAGS: [&str; 5] =
    ["-O1", "-fno-omit-frame-pointer", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-fcf-protection=none"];

/// The program's status when the kernel's addresses happen to be offsets that it uses.
const UNLUCKY: i32 = 77;

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![once: [each_works_without_guards], on_each_platform: [none_leaves_its_domain]]
}

fn each_works_without_guards() -> Result<()> {
    let scratch = Scratch::new()?;
    let (source, program) = (Path::new(GUESTS).join("domains/overflows.c"), scratch.bin().join("overflows"));
    Command::new("gcc").args(FLAGS).arg(source).arg("-o").arg(&program).run()?.success()?;
    let report = Command::new(program).run()?.success()?.stdout;
    for attempt in attempts(&report)? {
        ensure!(["takes over", "escapes"].contains(&attempt.outcome), "this did not work: {attempt:?}");
    }
    is_in_the_manual("Without guards", &report)
}

fn none_leaves_its_domain(system: System) -> Result<()> {
    let scratch = Scratch::new()?;
    let program = TOOLCHAIN.build_guest(&scratch, "overflows.c", &FLAGS)?;
    for _ in 0..5 {
        let mut running = TOOLCHAIN.run(&scratch, system, &["--domains-only"], &program)?.start()?;
        running.allow(system.time_limit());
        let own_code = u64::from_str_radix(&running.expect(" is my code\n")?, 16)?;
        let (code, data) = kernel_beside(own_code, running.pid())?;
        running.send(&format!("{code:x} {data:x}\n"))?;
        let outcome = running.finish()?;
        if outcome.status.code() == Some(UNLUCKY) {
            continue;
        }
        let stdout = outcome.success()?.stdout;
        let (_, report) = stdout.split_once('\n').context("there is no report")?;
        for attempt in attempts(report)? {
            ensure!(attempt.outcome != "escapes", "this got out: {attempt:?}");
        }
        return is_in_the_manual("As a domain", report);
    }
    bail!("the kernel's addresses were offsets in use every time")
}

/// A line of a host process's map.
struct Mapping {
    start: u64,
    end: u64,
    access: String,
}

fn mappings(process: Pid) -> Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        let hex = |number| u64::from_str_radix(number, 16).ok();
        Some(Mapping { start: hex(start)?, end: hex(end)?, access: rest.get(..3)?.into() })
    };
    Ok(fs::read_to_string(format!("/proc/{}/maps", process.as_raw_nonzero()))?.lines().filter_map(parse).collect())
}

/// Real addresses of the kernel's code and data, in the host process that has a domain's code at `domain`.
fn kernel_beside(domain: u64, launcher: Pid) -> Result<(u64, u64)> {
    let holds_domain =
        |map: &Vec<Mapping>| map.iter().any(|it| (it.start..it.end).contains(&domain) && it.access == "r-x");
    let Some(map) = family(launcher)?.into_iter().filter_map(|process| mappings(process).ok()).find(holds_domain)
    else {
        ensure!(rustix::process::geteuid().is_root(), Skip("only root may see where the kernel is"));
        bail!("no host process has code at {domain:#x}");
    };
    // No other code there is as large as the kernel's.
    let code = map.iter().filter(|it| it.access == "r-x").max_by_key(|it| it.end - it.start).context("no code")?;
    let data = map.iter().find(|it| it.start >= code.end && it.access == "rw-").context("no data")?;
    ensure!(code.start >> 32 != domain >> 32, "the largest code is the domain's own");
    Ok((code.start, data.start))
}

/// A line of the program's report.
#[derive(Debug)]
struct Attempt<'a> {
    target: &'a str,
    payload: &'a str,
    way: &'a str,
    outcome: &'a str,
}

fn attempts(report: &str) -> Result<Vec<Attempt<'_>>> {
    let parse = |line| match str::split(line, '|').collect::<Vec<_>>()[..] {
        [target, payload, way, outcome] => Ok(Attempt { target, payload, way, outcome }),
        _ => bail!("the report has the line {line:?}"),
    };
    report.lines().map(parse).collect()
}

/// Checks the table under `heading`. Each of its cells holds for every location and technique.
fn is_in_the_manual(heading: &str, report: &str) -> Result<()> {
    let attempts = attempts(report)?;
    let rows: Vec<_> = attempts.chunk_by(|a, b| a.target == b.target).collect();
    let mut payloads: Vec<_> = rows.first().context("the report is empty")?.iter().map(|it| it.payload).collect();
    payloads.dedup();

    let mut table = format!("| Target | {} |\n|{}\n", payloads.join(" | "), "---|".repeat(payloads.len() + 1));
    for row in rows {
        table += &format!("| {} |", row[0].target);
        for payload in &payloads {
            let mut cell = row.iter().filter(|it| it.payload == *payload);
            let first = cell.next();
            if let Some((first, other)) =
                first.and_then(|first| Some((first, cell.find(|it| it.outcome != first.outcome)?)))
            {
                bail!("{first:?} differs from {}, which gave {:?}", other.way, other.outcome);
            }
            table += &first.map_or(" |".into(), |it| format!(" {} |", it.outcome));
        }
        table += "\n";
    }
    ensure!(
        MANUAL.contains(&format!("## {heading}\n\n{table}\n")),
        "under {heading:?}, the manual should have:\n{table}"
    );
    ensure!(MANUAL.contains(&format!("{} attempts", attempts.len())), "the manual should count {}", attempts.len());
    Ok(())
}
