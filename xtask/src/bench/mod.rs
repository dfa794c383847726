//! `cargo xtask bench`: its options, and which benchmark each one runs.

mod chart;
mod child;
mod confinement;
mod domains;
mod embedding;
mod enclave;
mod family;
mod footprint;
mod guardian;
mod peers;
mod report;
mod rounds;
mod rows;
mod scale;
mod semaphores;
mod server;
mod services;
mod suite;
mod trusted;
mod user;
mod volumes;
mod workbench;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use report::Line;
pub use report::machine;
use rounds::Contender;

/// The options that each run another benchmark.
const MODES: [&str; 7] = ["scaling", "enclave", "volumes", "domains", "embedding", "confinement", "semaphores"];

/// Time a release build beside Linux, gVisor, Gramine and bubblewrap
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask bench pipe --rounds 15 --peers gramine")]
pub struct Options {
    /// Measure only the rows whose names contain one of these
    filters: Vec<String>,
    /// How many times to measure each row on each system
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The other sandboxes to measure, with commas between [default: all that are on PATH]
    #[arg(long, value_delimiter = ',', conflicts_with_all = MODES)]
    peers: Vec<peers::Choice>,
    /// Also write the tables to STEM.md, the JSON to STEM.json and a chart to STEM.svg
    #[arg(long, value_name = "STEM", conflicts_with_all = MODES)]
    save: Option<PathBuf>,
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
    suite::run(options)
}

/// A peer need not be able to run every row.
fn require_measured<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Result<()> {
    let mut cells = lines.into_iter().flat_map(|line| &line.cells);
    ensure!(cells.all(|cell| cell.figures.is_ok() || cell.system.is_peer()), "some rows could not be measured");
    Ok(())
}
