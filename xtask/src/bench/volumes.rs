//! `cargo xtask bench --volumes`: the same work on a plain folder, on gocryptfs and on a volume.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::Options;
use super::report::{self, column, median, spread};
use super::rows::System;
use super::workbench::Workbench;
use crate::{command, execute, packages};

/// Eight times a volume's cache.
const MEBIBYTES: &str = "1024";
const PGBENCH_SECONDS: &str = "10";
/// On a disk, and within reach of the user that PostgreSQL runs as.
const PARENT: &str = "/var/tmp";
/// Ends any one command that hangs.
const TIME_LIMIT: [&str; 2] = ["/usr/bin/timeout", "600"];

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

impl Store {
    fn name(self) -> &'static str {
        match self {
            Self::Plain => "Linux",
            Self::Gocryptfs => "gocryptfs",
            Self::Granted => "Cloister --rw",
            Self::Volume => "Cloister --volume",
        }
    }
}

/// What a command prints. Its other words are shown only if it fails.
fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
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
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in(PARENT)?;
        let [data, hidden, key] = ["data", "hidden", "key"].map(|name| format!("{}/{name}", folder.path().display()));
        let cloister = |words: &[&str]| output_of(command(workbench.cloister()).args(words)).map(drop);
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
        let text = output_of(&mut self.workbench.command(&TIME_LIMIT, System::Linux, &[prefix, words].concat()))?;
        text.trim().parse().with_context(|| format!("it printed {text:?} instead of a rate"))
    }

    fn stream(&self, direction: &str) -> Result<f64> {
        self.run(&["./stream", direction, &format!("{}/file", self.data), MEBIBYTES])
    }

    fn measure(&self, work: Work) -> Result<f64> {
        if work == Work::Pgbench {
            let postgres = glob::glob("/usr/lib/postgresql/*/bin/postgres")?.flatten().last();
            let binaries = postgres.context("PostgreSQL is missing; install it")?.with_file_name("");
            return self.run(&["./pgbench.sh", &binaries.to_string_lossy(), &self.data, PGBENCH_SECONDS]);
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
    eprintln!("Measuring {}", row.name);
    let mut rates = vec![Vec::new(); stores.len()];
    for round in 0..usize::from(rounds) {
        for index in (round..round + stores.len()).map(|turn| turn % stores.len()) {
            let rate = Site::new(workbench, stores[index]).and_then(|site| site.measure(row.work));
            rates[index].push(rate.with_context(|| format!("{} failed on {}", row.name, stores[index].name()))?);
            // So that the next one does not wait for the host to free this one's blocks.
            rustix::fs::syncfs(File::open(PARENT)?)?;
        }
    }
    Ok(Line { row, rates })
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
