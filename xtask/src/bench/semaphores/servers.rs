//! The paper's three servers, each with its usual client.

use anyhow::Result;

use super::site::Site;
use crate::bench::child::LIMIT;
use crate::bench::server::{Running, free_port, is_open};
use crate::bench::services::postgresql::{self, Client, POSTGRESQL};
use crate::bench::services::redis::{self, REDIS};
use crate::bench::services::web::{self, request};
use crate::packages::Package;
use crate::{command, execute};

const APACHE: &[Package] = web::APACHE.packages;

pub struct Server {
    pub name: &'static str,
    pub packages: &'static [Package],
    /// Servers vary more than their goal allows, so it gets this many times the rounds.
    pub rounds: u16,
    /// Starts it on a port.
    start: fn(&Site, u16) -> Result<Loaded>,
}

pub const SERVERS: [Server; 4] = [
    Server { name: "PostgreSQL, pgbench", packages: POSTGRESQL.packages, rounds: 10, start: postgresql },
    Server { name: "Redis, SET", packages: REDIS.packages, rounds: 10, start: redis },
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

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn postgresql(site: &Site, port: u16) -> Result<Loaded> {
    let line = postgresql::prepare(site.folder(), port)?;
    let client = Client::new(&site.folder().to_string_lossy(), port);
    let server = site.start(&mut site.preloaded(&words(&line)), || client.is_ready())?;
    client.fill(8)?;
    Ok(Loaded { _server: server, load: Box::new(move || client.transact("--client 8 --transactions 250")) })
}

fn redis(site: &Site, port: u16) -> Result<Loaded> {
    let server = site.start(&mut site.preloaded(&words(&redis::server(port))), || is_open(port))?;
    Ok(Loaded { _server: server, load: Box::new(move || redis::request(port, &["SET"], 20_000, LIMIT)) })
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
