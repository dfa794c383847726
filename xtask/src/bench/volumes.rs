//! `cargo xtask bench --volumes`: the same work on a plain folder, on gocryptfs and on a volume.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::child::{output, output_within};
use super::report::{self, column, median, spread};
use super::rounds::{self, Contender};
use super::rows::System;
use super::services::postgresql;
use super::workbench::Workbench;
use super::{Options, user};
use crate::{command, execute, packages};

/// Eight times a volume's cache.
const MEBIBYTES: &str = "1024";
const PGBENCH_SECONDS: &str = "10";
/// How long one command may take.
const LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Write,
    /// With none of the host's files in its cache.
    ColdRead,
    WarmRead,
    Pgbench,
}

struct Row {
    name: &'static str,
    work: Work,
    unit: &'static str,
    /// The least that a volume's rate should be, over that of Linux on a plain folder.
    goal: f64,
}

const ROWS: [Row; 4] = [
    Row { name: "sequential write, fsync", work: Work::Write, unit: "MiB/s", goal: 0.8 },
    Row { name: "sequential read, host's cache cold", work: Work::ColdRead, unit: "MiB/s", goal: 0.8 },
    Row { name: "sequential read, host's cache warm", work: Work::WarmRead, unit: "MiB/s", goal: 0.8 },
    Row { name: "pgbench", work: Work::Pgbench, unit: "tps", goal: 0.85 },
];

/// Where the data is, and what runs the program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Store {
    Plain,
    Gocryptfs,
    Granted,
    Volume,
}

impl Contender for Store {
    fn name(self) -> &'static str {
        match self {
            Self::Plain => "Linux",
            Self::Gocryptfs => "gocryptfs",
            Self::Granted => "Cloister --rw",
            Self::Volume => "Cloister --volume",
        }
    }
}

/// A new store. The program finds it at `data`, and what the host has of it lies under `kept`.
struct Site<'a> {
    workbench: &'a Workbench,
    store: Store,
    data: String,
    kept: String,
    key: String,
    _folder: TempDir,
}

impl<'a> Site<'a> {
    fn new(workbench: &'a Workbench, store: Store) -> Result<Self> {
        let folder = user::open_folder()?;
        let [data, hidden, key] = ["data", "hidden", "key"].map(|name| format!("{}/{name}", folder.path().display()));
        let cloister = |words: &[&str]| output(command(workbench.cloister()).args(words)).map(drop);
        fs::create_dir(&data)?;
        cloister(&["key", "new", "--volume", &key])?;
        match store {
            Store::Plain | Store::Granted => {}
            Store::Volume => cloister(&["volume", "create", &hidden, "--key-file", &key])?,
            Store::Gocryptfs => {
                fs::create_dir(&hidden)?;
                execute(&mut command(&format!("gocryptfs -q -passfile {key} -init -scryptn 10 {hidden}")))?;
                let others = if rustix::process::geteuid().is_root() { "-allow_other" } else { "" };
                execute(&mut command(&format!("gocryptfs -q -passfile {key} -nosyslog {others} {hidden} {data}")))?;
            }
        }
        let kept = if matches!(store, Store::Plain | Store::Granted) { data.clone() } else { hidden };
        Ok(Self { workbench, store, data, kept, key, _folder: folder })
    }

    /// The rate that a command prints.
    fn run(&self, words: &[&str]) -> Result<f64> {
        let (cloister, volume) = (self.workbench.cloister(), format!("{}:{}", self.kept, self.data));
        let prefix: &[&str] = match self.store {
            Store::Plain | Store::Gocryptfs => &[],
            Store::Granted => &[cloister, "run", "--rw", &self.data, "--"],
            Store::Volume => &[cloister, "run", "--volume", &volume, "--key-file", &self.key, "--"],
        };
        let text = output_within(&mut self.workbench.command(&[], System::Linux, &[prefix, words].concat())?, LIMIT)?;
        text.trim().parse().with_context(|| format!("it printed {text:?} instead of a rate"))
    }

    fn stream(&self, direction: &str) -> Result<f64> {
        self.run(&["./stream", direction, &format!("{}/file", self.data), MEBIBYTES])
    }

    fn measure(&self, work: Work) -> Result<f64> {
        if work == Work::Pgbench {
            return self.run(&["./pgbench.sh", &postgresql::binaries()?, &self.data, PGBENCH_SECONDS]);
        }
        let written = self.stream("write")?;
        if work == Work::Write {
            return Ok(written);
        }
        for entry in walkdir::WalkDir::new(&self.kept) {
            fadvise(File::open(entry?.path())?, 0, None, Advice::DontNeed)?;
        }
        let cold = self.stream("read")?;
        if work == Work::ColdRead { Ok(cold) } else { self.stream("read") }
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        if self.store == Store::Gocryptfs
            && let Err(error) = execute(command("fusermount -uz").arg(&self.data))
        {
            eprintln!("cannot unmount {}: {error:#}", self.data);
        }
    }
}

/// A row's rates in each round, on each store. The first store is the plain one, and the last the volume.
struct Line {
    row: &'static Row,
    rates: Vec<Vec<f64>>,
}

impl Line {
    /// The median of each round's rate over that on the plain folder.
    fn share(&self, store: usize) -> f64 {
        median(&self.rates[store].iter().zip(&self.rates[0]).map(|(rate, plain)| rate / plain).collect::<Vec<_>>())
    }

    fn meets_goal(&self) -> bool {
        self.share(self.rates.len() - 1) >= self.row.goal
    }
}

pub fn run(options: &Options) -> Result<()> {
    let rows = options.select(&ROWS, |row| row.name)?;
    let mut stores = vec![Store::Plain, Store::Gocryptfs, Store::Granted, Store::Volume];
    if !packages::exists("gocryptfs") {
        eprintln!("Leaving out gocryptfs, which is not installed");
        stores.retain(|&store| store != Store::Gocryptfs);
    }
    let workbench = Workbench::build("stream")?;
    workbench.install("pgbench.sh")?;
    let lines = rows.into_iter().map(|row| measure(&workbench, row, &stores, options.rounds));
    let (lines, machine) = (lines.collect::<Result<Vec<_>>>()?, report::machine()?);
    if options.json {
        let rows: Vec<_> = lines.iter().map(|line| json(line, &stores)).collect();
        println!("{:#}", json!({ "machine": machine, "rows": rows }));
    } else {
        println!("{machine}\n\n{}", table(&lines, &stores));
    }
    Ok(())
}

fn measure(workbench: &Workbench, row: &'static Row, stores: &[Store], rounds: u16) -> Result<Line> {
    let cells = rounds::measure(row.name, stores.iter().copied(), rounds, |store| {
        let rate = Site::new(workbench, store)?.measure(row.work)?;
        // So that the next one does not wait for the host to free this one's blocks.
        rustix::fs::syncfs(File::open(user::PARENT)?)?;
        Ok(rate)
    });
    Ok(Line { row, rates: cells.into_iter().map(|cell| cell.require(row.name)).collect::<Result<_>>()? })
}

fn json(line: &Line, stores: &[Store]) -> Value {
    let cell = |(index, store): (usize, &Store)| {
        let rates = &line.rates[index];
        let cell =
            json!({ "median": median(rates), "spread": spread(rates), "share": line.share(index), "rounds": rates });
        (store.name().to_owned(), cell)
    };
    let (Row { name, unit, goal, .. }, systems) =
        (line.row, stores.iter().enumerate().map(cell).collect::<Map<_, _>>());
    json!({ "name": name, "unit": unit, "goal": goal, "met": line.meets_goal(), "systems": systems })
}

fn table(lines: &[Line], stores: &[Store]) -> String {
    let mut columns = vec![column("", lines, |line| Some(line.row.name.into()))];
    for (index, store) in stores.iter().enumerate() {
        columns.push(column(store.name(), lines, |Line { row, rates }| {
            Some(format!("{:.0} {} ±{:.0}%", median(&rates[index]), row.unit, spread(&rates[index]) * 100.0))
        }));
        if index > 0 {
            columns.push(column("Share", lines, |line| Some(format!("{:.0}%", line.share(index) * 100.0))));
        }
    }
    columns.push(column("Goal", lines, |line| {
        Some(format!("{:.0}%, {}", line.row.goal * 100.0, if line.meets_goal() { "met" } else { "missed" }))
    }));
    report::join(&columns)
}
