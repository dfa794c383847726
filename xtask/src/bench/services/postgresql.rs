//! PostgreSQL, under pgbench.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Service, rate_after};
use crate::bench::child::output;
use crate::bench::user;
use crate::command;

const LOOPBACK: &str = "127.0.0.1";

pub const POSTGRESQL: Service = Service {
    packages: &[("postgresql", "/usr/bin/pg_ctlcluster")],
    prepare,
    answers: |port| Client::new(LOOPBACK, port).is_ready(),
    warm: |port| Client::new(LOOPBACK, port).fill(4),
    load: |port| {
        let client = Client::new(LOOPBACK, port);
        client.transact("--client 4 --time 2").and_then(|rate| client.audit().map(|()| rate))
    },
};

/// The folder of its programs, with a slash at the end.
pub fn binaries() -> Result<String> {
    let server = glob::glob("/usr/lib/postgresql/*/bin/postgres")?.flatten().last();
    Ok(server.context("PostgreSQL is missing; install it")?.with_file_name("").display().to_string())
}

/// Makes a database in an ordinary user's folder, and returns its server's command. With `fsync` off, the disk neither
/// hides other costs nor adds its noise.
pub fn prepare(folder: &Path, port: u16) -> Result<String> {
    let (bin, here) = (binaries()?, folder.display());
    let mut initdb = command(&format!("{bin}initdb --no-sync --auth trust --username postgres data"));
    output(user::demote(&mut initdb).current_dir(folder).env_clear().env("LANG", "C.UTF-8"))?;
    Ok(format!("{bin}postgres -D data -h {LOOPBACK} -p {port} -k {here} -c fsync=off -c autovacuum=off"))
}

/// The options that lead to a server.
pub struct Client(String);

impl Client {
    /// `host` is an address, or the folder of a socket.
    pub fn new(host: &str, port: u16) -> Self {
        Self(format!("-h {host} -p {port} -U postgres"))
    }

    fn run(&self, program: &str, last: &[&str]) -> Result<String> {
        output(command(&format!("{}{program} {}", binaries()?, self.0)).args(last))
    }

    pub fn is_ready(&self) -> bool {
        self.run("pg_isready", &[]).is_ok()
    }

    pub fn fill(&self, scale: u32) -> Result<()> {
        self.run(&format!("pgbench --initialize --quiet --scale {scale}"), &["postgres"]).map(drop)
    }

    /// The transactions in a second, of pgbench's default script with these options.
    pub fn transact(&self, options: &str) -> Result<f64> {
        rate_after("tps = ", &self.run(&format!("pgbench --no-vacuum {options}"), &["postgres"])?)
    }

    fn audit(&self) -> Result<()> {
        let query = "select sum(delta) = (select sum(bbalance) from pgbench_branches) from pgbench_history";
        ensure!(self.run("psql -XAt", &["-c", query])? == "t\n", "the branches' balances differ from the history");
        Ok(())
    }
}
