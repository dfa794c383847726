//! `cargo xtask bench`: times the same work on Linux and on Cloister, in turns.

mod confinement;
mod domains;
mod embedding;
mod enclave;
mod guardian;
mod report;
mod rows;
mod scale;
mod semaphores;
mod server;
mod trusted;
mod volumes;
mod workbench;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use report::machine;
use report::{Cell, Line};
use rows::{ROWS, Row, System};
use workbench::Workbench;

/// Time a release build beside Linux
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask bench pipe --rounds 15")]
pub struct Options {
    /// Measure only the rows whose names contain one of these
    filters: Vec<String>,
    /// How many times to measure each row on each system
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Measure how time and memory grow with ten times the processes, descriptors and so on
    #[arg(long)]
    scaling: bool,
    /// Count an enclave's exits for each request, the bytes that a fork copies, and the lines of trusted code
    #[arg(long, value_name = "PLATFORM", num_args = 0..=1, default_missing_value = "sgx-model")]
    enclave: Option<String>,
    /// Measure large transfers and PostgreSQL on a volume, beside a plain folder and gocryptfs
    #[arg(long, conflicts_with = "scaling")]
    volumes: bool,
    /// Measure programs, spawning, pipes and the verifier as domains, beside the same sources built with musl-gcc
    #[arg(long, conflicts_with_all = ["scaling", "volumes", "enclave"])]
    domains: bool,
    /// Measure the ECALLs and OCALLs of an embedded enclave on the model, confined and not
    #[arg(long, conflicts_with_all = ["scaling", "volumes", "enclave", "domains", "json"])]
    embedding: bool,
    /// Measure inference, SQLite and an HTTPS server in an enclave on the model, confined and not
    #[arg(long, conflicts_with_all = ["scaling", "volumes", "enclave", "domains", "embedding"])]
    confinement: bool,
    /// Measure semaphore calls and three servers with the semaphore enclave on the model, beside glibc
    #[arg(long, conflicts_with_all = ["scaling", "volumes", "enclave", "domains", "embedding", "confinement", "json"])]
    semaphores: bool,
    /// Count the instructions and traps of each operation under the Guardian, in QEMU
    #[arg(long, exclusive = true)]
    guardian: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl Options {
    /// The rows that the filters let through. There is at least one.
    fn select<'a, R>(&self, rows: &'a [R], name: impl Fn(&R) -> &str) -> Result<Vec<&'a R>> {
        let is_wanted = |row: &&R| self.filters.is_empty() || self.filters.iter().any(|part| name(row).contains(part));
        let rows: Vec<_> = rows.iter().filter(is_wanted).collect();
        ensure!(!rows.is_empty(), "no row's name contains any of {:?}; give no filter to see them all", self.filters);
        Ok(rows)
    }
}

/// Prints the figures. A row that cannot be measured is an error, but a missed goal is not: the machine may be busy.
pub fn run(options: &Options) -> Result<()> {
    if let Some(platform) = &options.enclave {
        return enclave::run(options, platform);
    }
    if options.embedding {
        return embedding::run(options);
    }
    if options.confinement {
        return confinement::run(options);
    }
    if options.semaphores {
        return semaphores::run(options);
    }
    if options.guardian {
        return guardian::run();
    }
    if options.scaling {
        return scale::run(options);
    }
    if options.volumes {
        return volumes::run(options);
    }
    if options.domains {
        return domains::run(options);
    }
    let rows = options.select(ROWS, |row| row.name)?;
    let workbench = Workbench::build("micro")?;
    let line = |row: &Row| {
        let systems = System::ALL.into_iter().filter(|system| system.runs(row));
        let cells = measure(row.name, systems, options.rounds, |system| workbench.time(system, &row.work));
        Line { name: row.name, goal: row.goal.map(|goal| (row.subject(), goal)), cells }
    };
    print(options, &rows.into_iter().map(line).collect::<Vec<_>>())
}

fn print(options: &Options, lines: &[Line]) -> Result<()> {
    let machine = report::machine()?;
    if options.json {
        println!("{:#}", report::json(&machine, lines));
    } else {
        println!("{machine}\n\n{}", report::table(lines));
    }
    require_measured(lines)
}

fn require_measured(lines: &[Line]) -> Result<()> {
    let mut cells = lines.iter().flat_map(|line| &line.cells);
    ensure!(cells.all(|cell| cell.times.is_ok()), "some rows could not be measured");
    Ok(())
}

/// Times whole commands with `run`. Each must print what a first one did on Linux.
fn measure_program(
    name: &str,
    systems: impl IntoIterator<Item = System>,
    rounds: u16,
    run: impl Fn(System) -> Result<(Duration, Vec<u8>)>,
) -> Result<Vec<Cell>> {
    let (_, expected) = run(System::Linux).with_context(|| format!("{name} failed on Linux"))?;
    ensure!(!expected.is_empty(), "{name} printed nothing");
    Ok(measure(name, systems, rounds, |system| {
        let (elapsed, output) = run(system)?;
        ensure!(output == expected, "its output is not what it was on Linux");
        Ok(elapsed.as_secs_f64() * 1e9)
    }))
}

/// Has `time` take one measurement on each system in each round.
fn measure(
    name: &str,
    systems: impl IntoIterator<Item = System>,
    rounds: u16,
    mut time: impl FnMut(System) -> Result<f64>,
) -> Vec<Cell> {
    eprintln!("Measuring {name}");
    let mut cells: Vec<_> = systems.into_iter().map(|system| Cell { system, times: Ok(Vec::new()) }).collect();
    let count = cells.len();
    for round in 0..usize::from(rounds) {
        // Each system goes first in its turn, so that none always follows the same other.
        for turn in 0..count {
            let cell = &mut cells[(round + turn) % count];
            let Ok(times) = &mut cell.times else { continue };
            match time(cell.system) {
                Ok(time) => times.push(time),
                Err(error) => {
                    eprintln!("{name} failed on {}: {error:#}", cell.system.name());
                    cell.times = Err(format!("{error:#}"));
                }
            }
        }
    }
    cells
}
