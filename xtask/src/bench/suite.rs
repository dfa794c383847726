//! `cargo xtask bench` with no other mode: calls, programs, servers and the footprint, on Linux, Cloister and its peers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::child::timed;
use super::footprint::{self, Footprint};
use super::peers::{self, Peer};
use super::report::{self, Line};
use super::rounds::{Contender, measure, measure_program};
use super::rows::{ROWS, Row, System, Work};
use super::workbench::Workbench;
use super::{Options, chart, require_measured};
use crate::{command, execute, packages};

/// What the programs among the rows read.
const INPUTS: &str = "bench/domains/orders.sql examples/r/bootstrap.R \
    bench/programs.mk bench/micro.c bench/scale.c bench/semaphores.c bench/stream.c";

struct Results {
    machine: String,
    peers: Vec<Peer>,
    /// Linux, Cloister and the peers that are installed.
    systems: Vec<System>,
    lines: Vec<Line>,
    footprints: Vec<Footprint>,
}

pub fn run(options: &Options) -> Result<()> {
    let names: Vec<_> = ROWS.iter().map(|row| row.name).chain(footprint::ROWS.iter().map(|row| row.name)).collect();
    let wanted = options.select(&names, |name| name)?;
    let rows = || ROWS.iter().filter(|row| wanted.contains(&&row.name));
    packages::install(rows().flat_map(|row| row.work.packages()).copied())?;
    let (workbench, peers) = (prepare()?, peers::find(&options.peers));
    let installed = peers.iter().filter(|peer| peer.version.is_some()).map(|peer| peer.system);
    let systems: Vec<_> = [System::Linux, System::Cloister].into_iter().chain(installed).collect();

    let lines = rows().map(|row| measure_row(&workbench, row, &systems, options.rounds)).collect::<Result<_>>()?;
    let footprint = |row: &'static footprint::Row| {
        let cells = measure(row.name, systems.clone(), options.rounds, |system| row.take(&workbench, system));
        Footprint(row, Line { name: row.name, goal: None, cells })
    };
    let footprints = footprint::ROWS.iter().filter(|row| wanted.contains(&&row.name)).map(footprint).collect();
    let results = Results { machine: report::machine()?, peers, systems, lines, footprints };

    let (text, json) = (results.text(), format!("{:#}\n", results.json()));
    print!("{}", if options.json { &json } else { &text });
    if let Some(stem) = &options.save {
        let chart = chart::draw(&results.machine, &results.lines, &results.peers);
        for (extension, contents) in [("md", text), ("json", json), ("svg", chart)] {
            let path = stem.with_added_extension(extension);
            fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    require_measured(results.all_lines())
}

fn prepare() -> Result<Workbench> {
    let workbench = Workbench::build("micro")?;
    workbench.compile(&mut command("gcc"), "idle", "idle")?;
    execute(command(&format!("cp {INPUTS}")).arg(workbench.folder()))?;
    let statements = File::create(workbench.folder().join("statements.sql"))?;
    execute(command("awk -v rows=1000 -f bench/confinement/statements.awk").stdout(statements))?;
    Ok(workbench)
}

fn measure_row(workbench: &Workbench, row: &Row, systems: &[System], rounds: u16) -> Result<Line> {
    let (name, systems) = (row.name, row.systems(systems));
    let operation = |operation, argument| {
        let time = |system| workbench.time_operation(system, "./micro", operation, argument);
        measure(name, systems.clone(), rounds, time)
    };
    let cells = match row.work {
        Work::Operation(name) => operation(name, "-"),
        Work::With(name, argument) => operation(name, argument),
        Work::Command(words) | Work::Signed(words) => measure(name, systems, rounds, |system| match system {
            System::Signed => workbench.sign_once(words).and_then(|()| workbench.time_command(system, &[])),
            _ => workbench.time_command(system, words),
        }),
        Work::Program(_, words) => measure_program(name, systems, rounds, |system| {
            timed(workbench.command(&[], system, words)?.stdin(Stdio::null()), 0)
        })?,
        Work::Server(service) => {
            // All stay up, so that their rounds can be short and close together.
            let mut instances = HashMap::new();
            measure(name, systems, rounds, |system| {
                let instance = match instances.entry(system) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(service.start(workbench, system)?),
                };
                // One that has gone wrong may be spinning.
                instance.time().inspect_err(|_| drop(instances.remove(&system)))
            })
        }
    };
    Ok(Line { name, goal: row.goal.map(|goal| (row.subject(), goal)), cells })
}

impl Results {
    fn all_lines(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().chain(self.footprints.iter().map(|footprint| &footprint.1))
    }

    fn text(&self) -> String {
        let version = |peer: &Peer| match &peer.version {
            Some(version) => format!("- {} is {version}.\n", peer.system.name()),
            None => format!("- {} is left out: `{}` is not on PATH.\n", peer.system.name(), peer.program),
        };
        let notes = self.peers.iter().map(version).chain(self.all_lines().flat_map(Line::failures)).collect::<String>();
        let parts = [
            Some(self.machine.clone()),
            (!self.lines.is_empty()).then(|| report::table(&self.lines)),
            report::peer_table(&self.lines),
            (!self.footprints.is_empty()).then(|| footprint::table(&self.footprints, &self.systems)),
            (!notes.is_empty()).then(|| notes.trim_end().into()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n") + "\n"
    }

    fn json(&self) -> Value {
        let mut report = report::json(&self.machine, &self.lines);
        let peers = self.peers.iter().map(|peer| (peer.system.name().to_owned(), json!(peer.version)));
        report["peers"] = peers.collect::<Map<_, _>>().into();
        report["footprint"] = self.footprints.iter().map(Footprint::json).collect();
        report
    }
}
