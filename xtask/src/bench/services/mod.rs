//! The servers that are measured, each with its usual client.

pub mod postgresql;
pub mod redis;
pub mod web;

use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::rows::System;
use super::server::{self, Running};
use super::user;
use super::workbench::{Job, Workbench};
use crate::packages::Package;

/// How to run a server on any system, and load it from outside. Each function takes its port.
pub struct Service {
    pub packages: &'static [Package],
    /// Puts its files in a folder, and returns its command.
    prepare: fn(&Path, u16) -> Result<String>,
    /// Whether it gives the right answer.
    answers: fn(u16) -> bool,
    /// Gives it its data, and fills its caches.
    warm: fn(u16) -> Result<()>,
    /// Loads it for a second or two, and returns the requests that it served in a second.
    load: fn(u16) -> Result<f64>,
}

/// A server that is up, with a folder of its own.
pub struct Instance {
    service: &'static Service,
    port: u16,
    _running: Running,
    _folder: TempDir,
}

impl Service {
    pub fn start(&'static self, workbench: &Workbench, system: System) -> Result<Instance> {
        let (folder, port) = (user::open_folder()?, server::free_port()?);
        user::give(folder.path())?;
        let line = (self.prepare)(folder.path(), port)?;
        let job = Job { words: &line.split(' ').collect::<Vec<_>>(), folder: folder.path(), port: Some(port) };
        // Ctrl-C does not reach its process group.
        let mut command = workbench.launch(&["/usr/bin/setpriv", "--pdeathsig", "TERM"], system, &job)?;
        let running = Running::start_logged(&mut command, folder.path(), || (self.answers)(port))?;
        (self.warm)(port)?;
        Ok(Instance { service: self, port, _running: running, _folder: folder })
    }
}

impl Instance {
    /// The nanoseconds for each request.
    pub fn time(&self) -> Result<f64> {
        let rate = (self.service.load)(self.port)?;
        (self.service.answers)(self.port).then(|| 1e9 / rate).context("it gave a wrong answer after the load")
    }
}

/// The number that follows `label` in a client's report.
fn rate_after(label: &str, report: &str) -> Result<f64> {
    let rate = report.split_once(label).and_then(|(_, rest)| rest.trim_start().split(['"', ' ', '\n']).next());
    let rate = rate.and_then(|rate| rate.parse().ok()).filter(|rate: &f64| rate.is_normal());
    rate.with_context(|| format!("no request was answered: {report}"))
}
