//! Starts a server on loopback, loads it and stops it.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::command;
use crate::packages::Package;

pub const NGINX: Package = ("nginx", "/usr/sbin/nginx");
pub const WRK: Package = ("wrk", "/usr/bin/wrk");
/// How long a server may take to start.
const LIMIT: Duration = Duration::from_secs(60);

/// A server, which is stopped when this is dropped.
pub struct Running(Child);

impl Running {
    /// Returns once the port takes connections.
    pub fn start(command: &mut Command, port: u16) -> Result<Self> {
        Self::start_until(command, || is_open(port))
    }

    /// Returns once it `is_ready`.
    pub fn start_until(command: &mut Command, is_ready: impl Fn() -> bool) -> Result<Self> {
        let (mut running, start) = (Self(command.spawn()?), Instant::now());
        while !is_ready() {
            ensure!(running.0.try_wait()?.is_none() && start.elapsed() < LIMIT, "{command:?} did not start");
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) && kill_process(Pid::from_child(&self.0), Signal::TERM).is_ok() {
            self.0.wait().ok();
        }
    }
}

pub fn is_open(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// The configuration of an nginx that serves its folder, and writes only in `run`. `master` is `on` or `off`.
pub fn nginx(master: &str, server: &str) -> String {
    format!(
        "daemon off; master_process {master}; user root; pid run/pid; events {{}}
        http {{ access_log off; keepalive_requests 1000000; client_body_temp_path run; proxy_temp_path run;
        fastcgi_temp_path run; uwsgi_temp_path run; scgi_temp_path run; server {{ root .; {server} }} }}"
    )
}

/// What a client printed.
pub fn output(line: &str) -> Result<String> {
    let output = command(line).stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {line}"))?;
    ensure!(output.status.success(), "{line} failed");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Runs `wrk` with these arguments. Returns how many requests were answered, and how many each second.
pub fn request(arguments: &str) -> Result<(f64, f64)> {
    let report = output(&format!("wrk -t1 {arguments}"))?;
    ensure!(!report.contains("Non-2xx"), "some requests failed:\n{report}");
    let count = report.lines().find_map(|line| line.trim().split_once(" requests in")?.0.parse().ok());
    let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok());
    count.zip(rate).filter(|&(count, _)| count > 0.0).with_context(|| format!("no request was answered:\n{report}"))
}
