//! `cargo xtask bench --domains`: the same sources, built with musl-gcc for Linux and with `cloister cc` as domains.

mod rows;

use std::fs::File;

use anyhow::{Context, Result};
use cloister_toolchain::tool;
use serde_json::{Value, json};

use super::child::timed;
use super::report::{self, Line, median, verdict};
use super::rounds::{Cell, Contender, measure, measure_program};
use super::rows::System;
use super::workbench::Workbench;
use super::{Options, require_measured};
use crate::ports::{self, Compiler};
use crate::{command, execute, packages};
use rows::{Argument, PROGRAMS_GOAL, Program, ROWS, VERIFIER_GOAL, Work};

const SYSTEMS: [System; 2] = [System::Linux, System::Domain];

struct Bench {
    workbench: Workbench,
    musl: Compiler,
    domain: Compiler,
    rounds: u16,
}

pub fn run(options: &Options) -> Result<()> {
    let rows = options.select(ROWS, |(name, _)| name)?;
    packages::install(ports::PACKAGES.iter().copied())?;
    let bench = Bench::new(options.rounds)?;
    let (mut lines, mut ratios, mut rate) = (Vec::new(), Vec::new(), None);
    for (name, work) in rows {
        match work {
            Work::Program(program) => {
                let line = Line { name, goal: None, cells: bench.program(name, program)? };
                ratios.push(line.ratio(System::Domain));
                lines.push(line);
            }
            Work::Operation(operation, argument, goal) => {
                let cells = measure(name, SYSTEMS, bench.rounds, |system| bench.operation(system, operation, argument));
                lines.push(Line { name, goal: goal.map(|goal| (System::Domain, goal)), cells });
            }
            Work::Verifier => rate = Some(bench.verifier()?),
        }
    }

    let (machine, count, mean) = (report::machine()?, ratios.len(), geometric_mean(&ratios));
    if options.json {
        let mut report = report::json(&machine, &lines);
        report["programs"] = json!({ "count": count, "geometric_mean": mean, "goal": PROGRAMS_GOAL });
        report["verifier"] = json!({ "megabytes_per_second": rate, "goal": VERIFIER_GOAL });
        println!("{report:#}");
    } else {
        println!("{machine}\n\n{}\n", report::table(&lines));
        if let Some(mean) = mean {
            let verdict = verdict(mean <= PROGRAMS_GOAL);
            println!("The geometric mean of {count} programs is {mean:.3}. Goal: {PROGRAMS_GOAL}, {verdict}.");
        }
        if let Some(rate) = rate {
            println!("The verifier reads {rate:.0} MB/s. Goal: {VERIFIER_GOAL}, {}.", verdict(rate >= VERIFIER_GOAL));
        }
    }
    require_measured(&lines)
}

impl Bench {
    fn new(rounds: u16) -> Result<Self> {
        let workbench = Workbench::empty()?;
        let bench = Self {
            musl: Compiler::musl()?,
            domain: Compiler::domain(workbench.cloister().as_ref())?,
            workbench,
            rounds,
        };
        for system in SYSTEMS {
            let compiler = || bench.compiler(system).command();
            bench.workbench.compile(&mut compiler(), "micro", &built(system, "micro"))?;
            bench.workbench.compile(&mut compiler(), "nothing", &built(system, "dynamic"))?;
            bench.workbench.compile(compiler().arg("-static"), "nothing", &built(system, "static"))?;
        }
        Ok(bench)
    }

    fn compiler(&self, system: System) -> &Compiler {
        if system == System::Domain { &self.domain } else { &self.musl }
    }

    fn operation(&self, system: System, name: &str, argument: &Argument) -> Result<f64> {
        let argument = match *argument {
            Argument::Text(text) => text.into(),
            Argument::Nothing(linking) => built(system, linking),
        };
        self.workbench.time_operation(system, &built(system, "micro"), name, &argument)
    }

    fn program(&self, name: &str, program: &Program) -> Result<Vec<Cell>> {
        let input = self.workbench.folder().join("input");
        let mut shell = command("sh -ec");
        shell.arg(program.input).env("TEXT", self.musl.build("text")?.join("text"));
        execute(shell.env("TREE", self.musl.build(program.recipe)?).stdout(File::create(&input)?))?;

        let run = |system| {
            let path = self.compiler(system).build(program.recipe)?.join(program.command[0]).display().to_string();
            let mut command =
                self.workbench.command(&[], system, &[&[path.as_str()], &program.command[1..]].concat())?;
            timed(command.stdin(File::open(&input)?), program.status)
        };
        measure_program(name, SYSTEMS, self.rounds, run)
    }

    /// MB/s on the C library. Verifying the shortest program shows what the command costs besides.
    fn verifier(&self) -> Result<f64> {
        eprintln!("Measuring verifier");
        let library = tool::run(self.domain.command().arg("-print-file-name=libc.so"))?;
        let (large, small) = (library.trim_end(), &built(System::Domain, "dynamic"));
        let size = |file| -> Result<f64> {
            let words = [self.workbench.cloister(), "verify", "--json", file];
            let verdict: Value =
                serde_json::from_str(&tool::run(&mut self.workbench.command(&[], System::Linux, &words)?)?)?;
            verdict["code_bytes"].as_f64().with_context(|| format!("the verdict on {file} gives no size"))
        };
        let bytes = size(large)? - size(small)?;
        let time = |file| self.workbench.time_command(System::Linux, &[self.workbench.cloister(), "verify", file]);
        let times = (0..self.rounds).map(|_| Ok(time(large)? - time(small)?)).collect::<Result<Vec<_>>>()?;
        Ok(bytes / median(&times) * 1e3)
    }
}

/// Where a program that was built for `system` is.
fn built(system: System, name: &str) -> String {
    format!("./{name}-{}", system.name())
}

/// There is none if a program failed: leaving it out could flatter the rest.
fn geometric_mean(ratios: &[Option<f64>]) -> Option<f64> {
    let sum = ratios.iter().map(|ratio| ratio.map(f64::ln)).sum::<Option<f64>>()?;
    (!ratios.is_empty()).then(|| (sum / ratios.len() as f64).exp())
}

#[cfg(test)]
mod tests {
    use super::geometric_mean;

    #[test]
    fn the_mean_is_geometric_and_needs_every_program() {
        assert!((geometric_mean(&[Some(0.5), Some(8.0)]).unwrap() - 2.0).abs() < 1e-9);
        assert_eq!([geometric_mean(&[Some(1.0), None]), geometric_mean(&[])], [None, None]);
    }
}
