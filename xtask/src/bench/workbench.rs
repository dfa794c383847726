//! Builds what the benchmark runs, and takes one measurement at a time.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tempfile::TempDir;

use super::report::median;
use super::rows::{System, Work};
use crate::{build_release, command, execute};

/// How long one measurement repeats its work.
const SAMPLE: Duration = Duration::from_millis(100);
/// How long one command may take.
const LIMIT: Duration = Duration::from_secs(20);
/// The same for every system. Cargo's `LD_LIBRARY_PATH`, which Cloister would drop, would slow only Linux.
const ENVIRONMENT: [(&str, &str); 3] = [("PATH", "/usr/bin:/bin"), ("LANG", "C.UTF-8"), ("HOME", "/nonexistent")];

/// A release build of Cloister, and a folder that holds one of the programs in `bench`.
pub struct Workbench {
    cloister: String,
    folder: TempDir,
}

impl Workbench {
    pub fn build(program: &str) -> Result<Self> {
        let cloister = build_release()?;

        // Beside the build, and so on a disk, which /tmp may not be.
        let folder =
            tempfile::Builder::new().prefix("bench").tempdir_in(std::path::Path::new(&cloister).with_file_name(""))?;
        let mut gcc = command(&format!("gcc -std=gnu11 -O2 -Wall -Wextra -Werror -pthread bench/{program}.c -o"));
        execute(gcc.arg(folder.path().join(program)))?;
        Ok(Self { cloister, folder })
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
            Work::Operation(name) | Work::OnHost(name) => self.time_operation(system, name, "."),
            Work::InTmp(name) => self.time_operation(system, name, "/tmp"),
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

    fn time_operation(&self, system: System, name: &str, folder: &str) -> Result<f64> {
        let (_, output) = self.run(system, &["./micro", name, &SAMPLE.as_millis().to_string(), folder])?;
        let time = output.trim().parse().ok().filter(|time: &f64| time.is_normal() && *time > 0.0);
        time.with_context(|| format!("it printed {output:?} instead of a time"))
    }

    fn time_command(&self, system: System, words: &[&str]) -> Result<f64> {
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
        command
    }

    /// Returns how long a command took, and what it printed.
    fn run(&self, system: System, words: &[&str]) -> Result<(Duration, String)> {
        let mut output = tempfile::tempfile()?;
        let mut command = self.command(&[], system, words);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);

        // A wrapper such as `timeout` would add the same cost to both sides of a ratio, and so flatter it.
        let start = Instant::now();
        let mut child = command.spawn().with_context(|| format!("cannot start {}", words[0]))?;
        let ending = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        if poll(&mut [PollFd::new(&ending, PollFlags::IN)], Some(&LIMIT.try_into()?))? == 0 {
            child.kill()?;
            child.wait()?;
            bail!("it was still running after {LIMIT:?}");
        }
        let status = child.wait()?;
        let elapsed = start.elapsed();

        let mut text = String::new();
        output.rewind()?;
        output.read_to_string(&mut text)?;
        ensure!(status.success(), "{status}: {}", text.trim());
        Ok((elapsed, text))
    }
}
