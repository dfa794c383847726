//! What running in an enclave costs: exits for each request, the bytes that a fork copies, and the code to trust.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::report::{self, column, join, median};
use super::server::{self, Running};
use super::services::{redis, web};
use super::{Options, trusted};
use crate::{packages, product};

/// The most exits that a request should take.
const GOAL: f64 = 0.1;
const REDIS_REQUESTS: u32 = 100_000;

/// A server's name and command, and what loads it. `PORT` is replaced.
struct Server(&'static str, &'static str, fn(u16) -> Result<f64>);

const SERVERS: [Server; 3] = [
    Server("nginx, in one process", "/usr/sbin/nginx -e stderr -p . -c alone.conf", load_web),
    Server("nginx, in a forked worker", "/usr/sbin/nginx -e stderr -p . -c forked.conf", load_web),
    Server("Redis", "/usr/bin/redis-server --port PORT --dir run --loglevel warning", load_redis),
];

/// Perl programs that each make one child.
const FORKS: [(&str, &str); 3] = [
    ("`fork` of Perl", "fork or exit; wait"),
    ("The same, with 64 MiB written", "$x = 'x'; $x x= 64 << 20; fork or exit; wait"),
    ("The same, with 1 GiB mapped and not touched", "syscall 9, 0, 1 << 30, 3, 0x22, -1, 0; fork or exit; wait"),
];

/// A release build, a platform, and a folder for the servers' files.
struct Bench<'a> {
    cloister: String,
    platform: &'a str,
    folder: tempfile::TempDir,
}

pub fn run(options: &Options, platform: &str) -> Result<()> {
    packages::install([web::NGINX_PACKAGES, redis::REDIS.packages].concat())?;
    let bench = Bench { cloister: product()?, platform, folder: tempfile::tempdir()? };
    fs::create_dir(bench.folder.path().join("run"))?;
    fs::write(bench.folder.path().join("index.html"), [b'x'; 1024])?;
    let servers = SERVERS.iter().map(|server| bench.measure(server, options.rounds)).collect::<Result<Vec<_>>>()?;
    let fork = |(name, program): (&str, &str)| -> Result<Value> {
        ensure!(bench.command(true, &[]).args(["perl", "-e", program]).status()?.success(), "{name} failed");
        Ok(json!({ "name": name, "bytes": bench.count(&["fork_bytes"])? }))
    };
    let forks = FORKS.map(fork).into_iter().collect::<Result<Vec<_>>>()?;
    let package = |((is_ours, name), lines)| json!({ "name": name, "ours": is_ours, "lines": lines });
    let code: Vec<_> = trusted::count()?.into_iter().map(package).collect();

    let machine = format!("{}, on {platform}", report::machine()?);
    if options.json {
        println!("{:#}", json!({ "machine": machine, "servers": servers, "forks": forks, "trusted_code": code }));
        return Ok(());
    }
    let name = |line: &Value| line["name"].as_str().map(str::to_owned);
    let figure =
        |field: &'static str, digits: usize| move |line: &Value| Some(format!("{:.digits$}", line[field].as_f64()?));
    let verdict = |line: &Value| Some(format!("{GOAL}, {}", if line["met"] == true { "met" } else { "missed" }));
    let tables = [
        join(&[
            column("", &servers, name),
            column("Requests a second on Linux", &servers, figure("linux_rate", 0)),
            column("In an enclave", &servers, figure("rate", 0)),
            column("Exits for each", &servers, figure("exits", 3)),
            column("Goal", &servers, verdict),
        ]),
        join(&[column("", &forks, name), column("Bytes copied", &forks, figure("bytes", 0))]),
        join(&[column("Crate", &code, name), column("Lines", &code, figure("lines", 0))]),
    ];
    let total =
        |ours: bool| code.iter().filter(|it| it["ours"] == ours).filter_map(|it| it["lines"].as_u64()).sum::<u64>();
    println!(
        "{machine}\n\n{}\n\nTrusted: {} lines of ours, and {} of dependencies.",
        tables.join("\n\n"),
        total(true),
        total(false)
    );
    Ok(())
}

impl Bench<'_> {
    /// What comes before a program, in an enclave or on Linux.
    fn command(&self, in_enclave: bool, flags: &[&str]) -> Command {
        let mut command = Command::new(if in_enclave { &self.cloister } else { "/usr/bin/env" });
        if in_enclave {
            command.args(["run", "--platform", self.platform, "--statistics", "counts", "--tmpfs", "run"]).args(flags);
        }
        command.arg("--").current_dir(&self.folder).stdout(Stdio::null());
        command
    }

    /// The sum of some of the last run's statistics.
    fn count(&self, fields: &[&str]) -> Result<f64> {
        let counts: Value = serde_json::from_slice(&fs::read(self.folder.path().join("counts"))?)?;
        fields.iter().map(|&field| counts[field].as_f64().with_context(|| format!("no count of {field}"))).sum()
    }

    /// The medians of `rounds`. The exits of a run with no load are taken off.
    fn measure(&self, server: &Server, rounds: u16) -> Result<Value> {
        eprintln!("Measuring {}", server.0);
        let exits = || self.count(&["exits", "events"]);
        let to_start = self.serve(server, true, |_| Ok(1.0)).and_then(|_| exits())?;
        let (mut linux_rates, mut rates, mut each) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..rounds {
            linux_rates.push(self.serve(server, false, server.2)?.1);
            let (requests, rate) = self.serve(server, true, server.2)?;
            rates.push(rate);
            each.push((exits()? - to_start).max(0.0) / requests);
        }
        let [linux_rate, rate, exits] = [linux_rates, rates, each].map(|values| median(&values));
        Ok(json!({ "name": server.0, "linux_rate": linux_rate, "rate": rate, "exits": exits, "met": exits < GOAL }))
    }

    /// Starts a server, loads it and stops it. Returns the requests, and how many there were each second.
    fn serve(&self, server: &Server, in_enclave: bool, load: fn(u16) -> Result<f64>) -> Result<(f64, f64)> {
        let port = server::free_port()?;
        for (file, master) in [("alone.conf", "off"), ("forked.conf", "on")] {
            fs::write(self.folder.path().join(file), web::nginx(master, &format!("listen 127.0.0.1:{port};")))?;
        }
        let mut command = self.command(in_enclave, &["--listen", &port.to_string()]);
        let _running = Running::start(command.args(server.1.replace("PORT", &port.to_string()).split(' ')), port)?;
        // It may listen before it has forked its worker.
        std::thread::sleep(Duration::from_secs(1));
        let start = Instant::now();
        load(port).map(|requests| (requests, requests / start.elapsed().as_secs_f64()))
    }
}

fn load_redis(port: u16) -> Result<f64> {
    redis::request(port, &["SET", "GET"], REDIS_REQUESTS / 2, Duration::from_secs(300))?;
    Ok(REDIS_REQUESTS.into())
}

fn load_web(port: u16) -> Result<f64> {
    web::request(&format!("-c50 -d3s http://127.0.0.1:{port}/index.html")).map(|(requests, _)| requests)
}
