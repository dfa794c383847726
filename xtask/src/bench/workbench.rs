//! Builds what the benchmark runs, and takes one measurement at a time.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cloister_toolchain::Cache;
use tempfile::TempDir;

use super::child::timed;
use super::report::median;
use super::rounds::Contender;
use super::rows::System;
use super::{peers, user};
use crate::{command, execute, product};

/// How long one measurement repeats its work.
const SAMPLE: Duration = Duration::from_millis(100);
/// The same for every system. Cargo's `LD_LIBRARY_PATH`, which Cloister would drop, would slow only Linux.
pub const ENVIRONMENT: [(&str, &str); 3] = [("PATH", "/usr/bin:/bin"), ("LANG", "C.UTF-8"), ("HOME", "/nonexistent")];

/// A command, and all that it needs of the host.
pub struct Job<'a> {
    pub words: &'a [&'a str],
    /// Where it starts. It may change what is there.
    pub folder: &'a Path,
    /// Where it listens, if it is a server.
    pub port: Option<u16>,
}

impl Job<'_> {
    /// Who it runs as, if not whoever runs the benchmark.
    pub fn user(&self) -> Option<u32> {
        self.port.and(user::stand_in())
    }
}

/// A release build of Cloister, and a folder that holds programs from `bench`.
pub struct Workbench {
    cloister: String,
    folder: TempDir,
}

impl Workbench {
    pub fn empty() -> Result<Self> {
        Ok(Self { cloister: product()?, folder: user::open_folder()? })
    }

    pub fn build(program: &str) -> Result<Self> {
        let workbench = Self::empty()?;
        workbench.compile(&mut command("gcc"), program, program)?;
        Ok(workbench)
    }

    /// Has `compiler` make the file `output` of a program in `bench`.
    pub fn compile(&self, compiler: &mut Command, program: &str, output: &str) -> Result<()> {
        compiler.args("-std=gnu11 -O2 -Wall -Wextra -Werror -pthread".split(' '));
        execute(compiler.arg(format!("bench/{program}.c")).arg("-o").arg(self.folder.path().join(output)))
    }

    /// The folder in which commands start.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The path of the binary.
    pub fn cloister(&self) -> &str {
        &self.cloister
    }

    /// Puts a script from `bench` in the folder.
    pub fn install(&self, script: &str) -> Result<()> {
        execute(command(&format!("install bench/{script}")).arg(self.folder.path()))
    }

    /// Makes the signed file of a command, as a user would.
    pub fn sign_once(&self, words: &[&str]) -> Result<()> {
        if !self.folder.path().join("app.signed").exists() {
            let cloister = |words: &[&str]| self.run(System::Linux, &[&[self.cloister.as_str()], words].concat());
            cloister(&[&["init", "-o", "app.toml", "--"], words].concat())?;
            cloister(&["key", "new", "--signing", "key"])?;
            cloister(&["sign", "app.toml", "--key", "key", "-o", "app.signed"])?;
        }
        Ok(())
    }

    /// The nanoseconds that a build of `bench/micro.c` reports for an operation.
    pub fn time_operation(&self, system: System, micro: &str, name: &str, argument: &str) -> Result<f64> {
        let (_, output) = self.run(system, &[micro, name, &SAMPLE.as_millis().to_string(), argument])?;
        let time = output.trim().parse().ok().filter(|time: &f64| time.is_normal() && *time > 0.0);
        time.with_context(|| format!("it printed {output:?} instead of a time"))
    }

    /// The nanoseconds that a short command takes.
    pub fn time_command(&self, system: System, words: &[&str]) -> Result<f64> {
        // The first run fills the host's caches.
        self.run(system, words)?;
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || start.elapsed() < SAMPLE {
            times.push(self.run(system, words)?.0.as_secs_f64() * 1e9);
        }
        Ok(median(&times))
    }

    /// A command that has `wrapper` run `words` on `system`, in the folder.
    pub fn command(&self, wrapper: &[&str], system: System, words: &[&str]) -> Result<Command> {
        self.launch(wrapper, system, &Job { words, folder: self.folder(), port: None })
    }

    /// A command that has `wrapper` run a job on `system`.
    pub fn launch(&self, wrapper: &[&str], system: System, job: &Job) -> Result<Command> {
        let mut words: Vec<String> =
            [wrapper, &system.prefix(&self.cloister)].concat().into_iter().map(Into::into).collect();
        if system.is_peer() {
            words.extend(peers::words(system, job)?);
        } else {
            if system != System::Linux {
                words.extend(job.port.map(|port| format!("--listen={port}")));
                words.extend(job.user().map(|id| format!("--user={id}:{id}")));
            }
            words.extend(job.words.iter().map(|&word| word.into()));
        }
        let mut command = Command::new(job.folder.join(&words[0]));
        command.args(&words[1..]).current_dir(job.folder).env_clear().envs(ENVIRONMENT);
        if system == System::Domain {
            command.envs(Cache::open().map(|cache| ("CLOISTER_CACHE", cache.root().to_owned())));
        }
        // The others have users of their own.
        if job.user().is_some() && matches!(system, System::Linux | System::Bubblewrap) {
            user::demote(&mut command);
        }
        Ok(command)
    }

    /// Returns how long a command took, and what it printed.
    fn run(&self, system: System, words: &[&str]) -> Result<(Duration, String)> {
        let (elapsed, output) = timed(self.command(&[], system, words)?.stdin(Stdio::null()), 0)?;
        Ok((elapsed, String::from_utf8(output)?))
    }
}
