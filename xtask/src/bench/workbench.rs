//! Builds what the benchmark runs, and takes one measurement at a time.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use cloister_toolchain::Cache;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tempfile::TempDir;

use super::report::median;
use super::rows::{System, Work};
use crate::{command, execute, product};

/// How long one measurement repeats its work.
const SAMPLE: Duration = Duration::from_millis(100);
/// How long one command may take.
const LIMIT: Duration = Duration::from_secs(20);
/// How many of the last bytes that a failed command wrote are shown.
const SHOWN: usize = 1000;
/// The same for every system. Cargo's `LD_LIBRARY_PATH`, which Cloister would drop, would slow only Linux.
const ENVIRONMENT: [(&str, &str); 3] = [("PATH", "/usr/bin:/bin"), ("LANG", "C.UTF-8"), ("HOME", "/nonexistent")];

/// A release build of Cloister, and a folder that holds programs from `bench`.
pub struct Workbench {
    cloister: String,
    folder: TempDir,
}

impl Workbench {
    pub fn empty() -> Result<Self> {
        let cloister = product()?;
        // On a disk, which /tmp may not be.
        fs::create_dir_all("target")?;
        let folder = tempfile::Builder::new().prefix("bench").tempdir_in(fs::canonicalize("target")?)?;
        Ok(Self { cloister, folder })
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

    /// The nanoseconds that `work` takes once.
    pub fn time(&self, system: System, work: &Work) -> Result<f64> {
        match *work {
            Work::Operation(name) => self.time_operation(system, "./micro", name, ""),
            Work::With(name, argument) => self.time_operation(system, "./micro", name, argument),
            Work::Signed(words) if system == System::Signed => {
                self.sign_once(words).and_then(|()| self.time_command(system, &[]))
            }
            Work::Command(words) | Work::Signed(words) => self.time_command(system, words),
        }
    }

    /// Makes the signed file of a command, as a user would.
    fn sign_once(&self, words: &[&str]) -> Result<()> {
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
    pub fn command(&self, wrapper: &[&str], system: System, words: &[&str]) -> Command {
        let words = [wrapper, &system.prefix(&self.cloister), words].concat();
        let mut command = Command::new(self.folder.path().join(words[0]));
        command.args(&words[1..]).current_dir(&self.folder).env_clear().envs(ENVIRONMENT);
        if system == System::Domain {
            command.envs(Cache::open().map(|cache| ("CLOISTER_CACHE", cache.root().to_owned())));
        }
        command
    }

    /// Returns how long a command took, and what it printed.
    fn run(&self, system: System, words: &[&str]) -> Result<(Duration, String)> {
        let (elapsed, output) = timed(self.command(&[], system, words).stdin(Stdio::null()), 0)?;
        Ok((elapsed, String::from_utf8(output)?))
    }
}

/// Returns how long a command took, and what it printed. It must exit with `expected`.
pub fn timed(command: &mut Command, expected: i32) -> Result<(Duration, Vec<u8>)> {
    let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdout(output.try_clone()?).stderr(errors.try_clone()?);

    // A wrapper such as `timeout` would add the same cost to both sides of a ratio, and so flatter it.
    let start = Instant::now();
    let mut child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let ending = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    if poll(&mut [PollFd::new(&ending, PollFlags::IN)], Some(&LIMIT.try_into()?))? == 0 {
        child.kill()?;
        child.wait()?;
        bail!("it was still running after {LIMIT:?}");
    }
    let status = child.wait()?;
    let elapsed = start.elapsed();

    let output = contents(output)?;
    if status.code() != Some(expected) {
        let all = [output, contents(errors)?].concat();
        bail!("{status}: {}", String::from_utf8_lossy(&all[all.len().saturating_sub(SHOWN)..]).trim());
    }
    Ok((elapsed, output))
}

fn contents(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
