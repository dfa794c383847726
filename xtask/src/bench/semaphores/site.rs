//! A folder in which programs run with one kind of semaphores, and the service that keeps them.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::bench::child::output;
use crate::bench::rounds::Contender;
use crate::bench::server::Running;
use crate::bench::user;
use crate::bench::workbench::Workbench;
use crate::{command, execute};

/// The counters of what programs ask for.
const OPERATIONS: [&str; 5] = ["opens", "inits", "posts", "waits", "set_operations"];

/// Whose semaphores a program has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Glibc,
    Entry,
    Switchless,
}

impl Way {
    pub const ALL: [Self; 3] = [Self::Glibc, Self::Entry, Self::Switchless];
}

impl Contender for Way {
    fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Entry => "By entry",
            Self::Switchless => "Switchless",
        }
    }
}

/// What the enclave has counted.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub operations: f64,
    pub entries: f64,
    pub switchless: f64,
}

impl Counts {
    pub fn since(self, before: Self) -> Self {
        Self {
            operations: self.operations - before.operations,
            entries: self.entries - before.entries,
            switchless: self.switchless - before.switchless,
        }
    }
}

pub struct Site {
    service: Option<Running>,
    folder: TempDir,
}

impl Site {
    pub fn new(workbench: &Workbench, way: Way) -> Result<Self> {
        let mut site = Self { service: None, folder: user::open_folder()? };
        execute(command("install").arg(workbench.cloister()).arg(site.folder().join("cloister")))?;
        execute(command("install").arg(workbench.folder().join("semaphores")).arg(site.folder()))?;
        user::give(site.folder())?;
        if way != Way::Glibc {
            let mut serve = site.plain(&["./cloister", "sem", "serve"]);
            serve.args((way == Way::Switchless).then_some("--switchless"));
            site.service = Some(site.start(&mut serve, || site.status().is_ok())?);
        }
        Ok(site)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A command that has glibc's semaphores.
    pub fn plain(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.folder()).stdin(Stdio::null()).env_clear();
        command.envs([("PATH", "/usr/bin:/bin"), ("LANG", "C.UTF-8"), ("CLOISTER_PLATFORM", "sgx-model")]);
        command.env("HOME", self.folder()).env("CLOISTER_SEM_SOCKET", self.folder().join("service"));
        user::demote(&mut command);
        command
    }

    /// A command that has this site's.
    pub fn preloaded(&self, words: &[&str]) -> Command {
        let prefix: &[&str] = if self.service.is_some() { &["./cloister", "sem", "run", "--"] } else { &[] };
        self.plain(&[prefix, words].concat())
    }

    /// Starts a server, and waits until it `is_ready`.
    pub fn start(&self, server: &mut Command, is_ready: impl Fn() -> bool) -> Result<Running> {
        Running::start_logged(server, self.folder(), is_ready)
    }

    pub fn counts(&self) -> Result<Counts> {
        if self.service.is_none() {
            return Ok(Counts::default());
        }
        let status = self.status()?;
        let count = |name: &str| status["counters"][name].as_f64().with_context(|| format!("the status lacks {name}"));
        let operations = OPERATIONS.into_iter().map(count).sum::<Result<_>>()?;
        Ok(Counts { operations, entries: count("entries")?, switchless: count("switchless")? })
    }

    fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(&output(&mut self.plain(&["./cloister", "sem", "status", "--json"]))?)?)
    }
}
