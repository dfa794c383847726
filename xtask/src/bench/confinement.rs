//! `cargo xtask bench --confinement`: what confining an enclave costs three applications, on the model.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use anyhow::Result;

use super::child::timed;
use super::report::{self, Line};
use super::rounds::{Cell, measure, measure_program};
use super::rows::System;
use super::server::{self, Running};
use super::services::web;
use super::workbench::Workbench;
use super::{Options, require_measured};
use crate::{command, execute, packages};

const PACKAGES: [packages::Package; 3] = [
    ("python3-numpy", "/usr/lib/python3/dist-packages/numpy"),
    ("sqlite3", "/usr/bin/sqlite3"),
    ("openssl", "openssl"),
];

/// A name, the highest ratio to the unconfined model that meets the goal, and how it is measured.
struct Workload(&'static str, f64, fn(&Bench, &str) -> Result<Vec<Cell>>);

const WORKLOADS: [Workload; 3] = [
    Workload("inference", 1.01, Bench::inference),
    Workload("SQLite", 1.01, Bench::sqlite),
    Workload("HTTPS request", 1.03, Bench::https),
];

struct Bench {
    workbench: Workbench,
    rounds: u16,
    systems: Vec<System>,
}

pub fn run(options: &Options) -> Result<()> {
    let workloads = options.select(&WORKLOADS, |workload| workload.0)?;
    packages::install([&PACKAGES, web::NGINX_PACKAGES].concat())?;
    let systems = vec![System::Linux, System::Unconfined, System::Process];
    let mut bench = Bench { workbench: Workbench::empty()?, rounds: options.rounds, systems };
    match timed(&mut bench.command(System::Keys, "/bin/true")?, 0) {
        Ok(_) => bench.systems.push(System::Keys),
        Err(error) => eprintln!("Keys are not measured: {error:#}"),
    }
    let line = |&Workload(name, goal, cells): &Workload| {
        Ok(Line { name, goal: Some((System::Process, goal)), cells: cells(&bench, name)? })
    };
    let (lines, machine) = (workloads.into_iter().map(line).collect::<Result<Vec<_>>>()?, report::machine()?);
    if options.json {
        println!("{:#}", report::json(&machine, &lines));
    } else {
        println!("{machine}\n\n{}", report::table(&lines));
    }
    require_measured(&lines)
}

impl Bench {
    fn command(&self, system: System, line: &str) -> Result<Command> {
        let mut command = self.workbench.command(&[], system, &line.split(' ').collect::<Vec<_>>())?;
        command.stdin(Stdio::null());
        Ok(command)
    }

    fn program(&self, name: &str, line: &str) -> Result<Vec<Cell>> {
        measure_program(name, self.systems.clone(), self.rounds, |system| timed(&mut self.command(system, line)?, 0))
    }

    fn inference(&self, name: &str) -> Result<Vec<Cell>> {
        self.workbench.install("confinement/inference.py")?;
        execute(&mut self.command(System::Linux, "/usr/bin/python3 inference.py make")?)?;
        self.program(name, "/usr/bin/python3 inference.py")
    }

    fn sqlite(&self, name: &str) -> Result<Vec<Cell>> {
        let statements = File::create(self.workbench.folder().join("statements.sql"))?;
        execute(command("awk -v rows=10000 -f bench/confinement/statements.awk").stdout(statements))?;
        self.program(name, "/usr/bin/sqlite3 -batch -bail -init statements.sql test.db .quit")
    }

    /// A page of 108 bytes, with a connection and a handshake for each request.
    fn https(&self, name: &str) -> Result<Vec<Cell>> {
        let folder = self.workbench.folder();
        fs::create_dir(folder.join("run"))?;
        fs::write(folder.join("index.html"), [b'x'; 108])?;
        let certify =
            "/usr/bin/openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out certificate";
        timed(&mut self.command(System::Linux, certify)?, 0)?;
        Ok(measure(name, self.systems.clone(), self.rounds, |system| {
            let port = server::free_port()?;
            let site = format!(
                "listen 127.0.0.1:{port} ssl; ssl_certificate certificate; ssl_certificate_key key; \
                 ssl_session_tickets off; keepalive_timeout 0;"
            );
            fs::write(folder.join("nginx.conf"), web::nginx("off", &site))?;
            let grant = if system == System::Linux { String::new() } else { format!("--listen {port} ") };
            let line = format!("{grant}/usr/sbin/nginx -e stderr -p . -c nginx.conf");
            let _running = Running::start(&mut self.command(system, &line)?, port)?;
            let (_, rate) = web::request(&format!("-c8 -d2s https://127.0.0.1:{port}/index.html"))?;
            Ok(1e9 / rate)
        }))
    }
}
