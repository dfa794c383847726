//! Starts a server on loopback, and stops it.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::child::{self, LIMIT};
use super::family::Family;
use super::user;

/// How long a server may take to stop.
const GRACE: Duration = Duration::from_secs(10);

/// A server, which is stopped when this is dropped.
pub struct Running(Child);

impl Running {
    /// Returns once the port takes connections.
    pub fn start(command: &mut Command, port: u16) -> Result<Self> {
        Self::start_until(command, || is_open(port))
    }

    /// Returns once it `is_ready`. What it prints, or writes to `errors` in `folder`, is part of the error.
    pub fn start_logged(command: &mut Command, folder: &Path, is_ready: impl Fn() -> bool) -> Result<Self> {
        let path = folder.join("log");
        let log = File::options().create(true).append(true).open(&path)?;
        // Apache opens it again, and also signals its whole process group.
        user::give(&path)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        Self::start_until(command, is_ready).map_err(|error| {
            let written = ["log", "errors"].map(|name| fs::read(folder.join(name)).unwrap_or_default());
            anyhow!("{error:#}: {}", child::last_words(&written.concat()))
        })
    }

    fn start_until(command: &mut Command, is_ready: impl Fn() -> bool) -> Result<Self> {
        let (mut running, start) = (Self(child::spawn(command)?), Instant::now());
        while !is_ready() {
            if let Some(status) = running.0.try_wait()? {
                bail!("the server ended ({status})");
            }
            ensure!(start.elapsed() < LIMIT, "the server was not ready after {LIMIT:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            // Not every peer passes the signal on, or takes its processes with it.
            let _leftovers = Family::of(self.0.id()).map(|family| family.doom());
            kill_process(Pid::from_child(&self.0), Signal::TERM).ok();
            child::finish(&mut self.0, GRACE).ok();
        }
    }
}

pub fn is_open(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}
