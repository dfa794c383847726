//! The differential programs, built for arm64. Each must do protected what it does unprotected.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cloister_tests::compile::{PROGRAMS, differential_programs};
use cloister_tests::run::{Outcome, Run};
use cloister_tests::suite::{self, Skip, Trial};

use crate::lab::{Lab, TAKING_TURNS};

/// Those that always run. The others are ignored unless they are asked for.
const QUICK: [&str; 6] =
    ["exec/state", "memory/remap", "process/fork", "signals/delivery", "signals/frame", "threads/locks"];
const NOT_ON_ARM64: &str = "// not on arm64: ";
const NOT_PROTECTED: &str = "// not under the Guardian: ";
const TIME_LIMIT: Duration = Duration::from_secs(900);

pub fn tests() -> Result<Vec<Trial>> {
    let test = |source: std::path::PathBuf| {
        let name = source.strip_prefix(PROGRAMS)?.with_extension("").display().to_string();
        let is_long = !QUICK.contains(&&*name);
        Ok(suite::test(format!("differential::{name}"), move || compare(&source)).with_ignored_flag(is_long))
    };
    differential_programs()?.into_iter().map(test).collect()
}

fn compare(source: &Path) -> Result<()> {
    let text = fs::read_to_string(source)?;
    let mut heading = text.lines().take_while(|line| line.starts_with("//"));
    if let Some(reason) = heading.find_map(|line| line.strip_prefix(NOT_ON_ARM64).or(line.strip_prefix(NOT_PROTECTED)))
    {
        bail!(Skip(reason.to_owned().leak()));
    }
    // The mark stands on the line before the case.
    let marked = text.lines().zip(text.lines().skip(1)).filter(|(line, _)| line.starts_with(NOT_PROTECTED));
    let left_out: Vec<_> = marked.filter_map(|(_, case)| case.split(['(', ',', ')']).nth(1)).collect();

    let lab = Lab::new()?;
    lab.add_libraries()?;
    lab.compile(source, "program", &["-lm"])?;
    let cores = if source.parent().is_some_and(|area| area.ends_with("threads")) { "" } else { TAKING_TURNS };
    let run =
        |options| lab.boot(&format!("{cores} --rootfs root --env TEST_FOLDER=/tmp {options}"))?.run_within(TIME_LIMIT);
    let reference = run("--unprotected program")?.success()?;
    ensure!(reference.stdout.lines().any(|line| line.starts_with("ok ")), "the program checks nothing");
    lab.write("adapted/program", "")?;
    lab.adapt("program", "adapted/program")?;
    let protected = run("adapted/program")?;
    if left_out.is_empty() {
        return protected.matches(&reference).map(drop);
    }
    let stdout = without(&left_out, &protected.stdout);
    Outcome { stdout, ..protected }.prints(&without(&left_out, &reference.stdout)).map(drop)
}

/// A program's output, less that of these cases.
fn without(cases: &[&str], output: &str) -> String {
    let mut is_kept = true;
    let lines = output.split_inclusive('\n').filter(|line| {
        is_kept = line.strip_prefix("case ").map_or(is_kept, |name| !cases.contains(&name.trim_end()));
        is_kept
    });
    lines.collect()
}
