//! The paper's three servers, each with its usual client.

use anyhow::{Context, Result};

use super::site::{Site, output_of};
use crate::bench::server::{Running, WRK, free_port, is_open, request};
use crate::packages::Package;
use crate::{command, execute};

const APACHE: &[Package] = &[("apache2-bin", "/usr/sbin/apache2"), WRK];

pub struct Server {
    pub name: &'static str,
    pub packages: &'static [Package],
    /// Servers vary more than their goal allows, so it gets this many times the rounds.
    pub rounds: u16,
    /// Starts it on a port.
    start: fn(&Site, u16) -> Result<Loaded>,
}

pub const SERVERS: [Server; 4] = [
    Server {
        name: "PostgreSQL, pgbench",
        packages: &[("postgresql", "/usr/bin/pg_ctlcluster")],
        rounds: 10,
        start: postgresql,
    },
    Server { name: "Redis, SET", packages: &[("redis-server", "/usr/bin/redis-server")], rounds: 10, start: redis },
    Server { name: "Apache, keep-alive", packages: APACHE, rounds: 5, start: |site, port| apache(site, port, "On") },
    Server {
        name: "Apache, new connections",
        packages: APACHE,
        rounds: 5,
        start: |site, port| apache(site, port, "Off"),
    },
];

/// A server and its client.
pub struct Loaded {
    _server: Running,
    /// Loads it for a second or less, and gives the requests or transactions in a second.
    pub load: Box<dyn Fn() -> Result<f64>>,
}

impl Server {
    /// It has served one load already.
    pub fn start(&self, site: &Site) -> Result<Loaded> {
        let loaded = (self.start)(site, free_port()?)?;
        (loaded.load)().map(|_| loaded)
    }
}

/// Runs a client, and gives the number that follows `label`.
fn rate(client: &str, label: &str) -> Result<f64> {
    let output = output_of(&mut command(client))?;
    let rate = output.split_once(label).and_then(|(_, rest)| rest.split(['"', ' ']).next()?.parse().ok());
    rate.with_context(|| format!("there is no rate in {output:?}"))
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// With `fsync` off, the disk neither hides the semaphores' cost nor adds its noise.
fn postgresql(site: &Site, port: u16) -> Result<Loaded> {
    let binary = glob::glob("/usr/lib/postgresql/*/bin/postgres")?.flatten().last().context("PostgreSQL is missing")?;
    let (bin, folder) = (binary.with_file_name("").display().to_string(), site.folder().display());
    let run = |line: String| output_of(&mut site.plain(&words(&line))).map(drop);
    run(format!("{bin}initdb --no-sync --auth trust --username postgres data"))?;
    let line = format!("{bin}postgres -D data -p {port} -k {folder} -c fsync=off -c autovacuum=off");
    let address = format!("-h {folder} -p {port} -U postgres");
    let server =
        site.start(&mut site.preloaded(&words(&line)), || run(format!("{bin}pg_isready {address}")).is_ok())?;
    run(format!("{bin}pgbench {address} --initialize --quiet --scale 8 postgres"))?;
    let client = format!("{bin}pgbench {address} --no-vacuum --client 8 --transactions 250 postgres");
    Ok(Loaded { _server: server, load: Box::new(move || rate(&client, "tps = ")) })
}

fn redis(site: &Site, port: u16) -> Result<Loaded> {
    let mut redis = site.preloaded(&["redis-server", "--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
    let load = move || rate(&format!("redis-benchmark -p {port} -t set -n 20000 --csv"), "\"SET\",\"");
    Ok(Loaded { _server: site.start(&mut redis, || is_open(port))?, load: Box::new(load) })
}

/// Its workers take the mutex once for each connection.
fn apache(site: &Site, port: u16, keep_alive: &str) -> Result<Loaded> {
    execute(command("cp -R examples/apache-sem/www examples/apache-sem/apache.conf").arg(site.folder()))?;
    let settings = site.folder().join("apache.conf").display().to_string();
    let mut apache = site.preloaded(&["/usr/sbin/apache2", "-D", "FOREGROUND", "-f", &settings]);
    // A pool of one size, so that Apache does not fork while it is measured.
    for setting in ["StartServers 8", "MinSpareServers 8", "MaxRequestWorkers 8", &format!("KeepAlive {keep_alive}")] {
        apache.args(["-c", setting]);
    }
    apache.env("PORT", port.to_string()).env("MUTEX", "posixsem").env("HERE", site.folder());
    let load = move || request(&format!("-c6 -d1s http://127.0.0.1:{port}/")).map(|(_, rate)| rate);
    Ok(Loaded { _server: site.start(&mut apache, || is_open(port))?, load: Box::new(load) })
}
