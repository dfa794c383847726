//! A recipe that runs in the background on a port of its own.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloister_tests::example::Example;
use cloister_tests::host::{eventually, free_port, within};
use cloister_tests::run::{Outcome, Run, Running, TIME_LIMIT};
use rustix::process::Signal;

/// Text that is too large for one write, and in which a lost or repeated part shows.
pub fn large_text() -> String {
    (0..100_000).map(|number| format!("{number:08}")).collect()
}

/// A server that has started. Dropping it kills it, and shows its log.
pub struct Server {
    pub port: u16,
    running: Option<Running>,
    log: PathBuf,
}

impl Server {
    /// Starts the recipe with these variables, and waits until its port is open.
    pub fn start(example: &Example, variables: &[(&str, &str)]) -> Result<Self> {
        Self::start_on(free_port()?, example, variables)
    }

    /// The same, on this port.
    pub fn start_on(port: u16, example: &Example, variables: &[(&str, &str)]) -> Result<Self> {
        // A pipe would fill, since nothing reads it while the clients run.
        let log = example.folder().join("output");
        // Most logins start with this few descriptors.
        let script = "ulimit -Sn 1024 && exec ./run.sh > output 2>&1";
        let mut command = example.command("sh")?;
        command.args(["-c", script]).env("PORT", port.to_string());
        let this = Self { port, running: Some(command.envs(variables.iter().copied()).start()?), log };
        within(TIME_LIMIT, || this.connect().map(drop)).context("the server did not open its port")?;
        Ok(this)
    }

    /// A new connection, on which no read or write waits for ever.
    pub fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        stream.set_read_timeout(Some(TIME_LIMIT))?;
        stream.set_write_timeout(Some(TIME_LIMIT))?;
        Ok(stream)
    }

    /// A client that takes the address after `-h` and the port after `-p`.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").args(["-h", "127.0.0.1", "-p", &self.port.to_string()]);
        command
    }

    /// All that the recipe has written so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until the log holds `text`.
    pub fn await_log(&self, text: &str) -> Result<()> {
        eventually(|| self.log().contains(text).then_some(()).with_context(|| format!("the log lacks {text:?}")))
    }

    /// Signals the `cloister` command.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.running.as_ref().context("the server has ended")?.signal(signal)
    }

    fn end(&mut self, signal: Signal) -> Result<Outcome> {
        self.signal(signal)?;
        let mut running = self.running.take().context("the server has ended")?;
        running.allow(TIME_LIMIT);
        running.finish()
    }

    /// Sends SIGKILL to the `cloister` command, and waits until nothing listens.
    pub fn kill(mut self) -> Result<()> {
        self.end(Signal::KILL)?;
        eventually(|| self.connect().err().map(drop).context("the port is still open"))
    }

    /// Stops a server that `cloister init` runs, which must then write its manifest.
    pub fn finish_recording(mut self) -> Result<()> {
        let stopped = self.end(Signal::INT).and_then(Outcome::success);
        stopped.with_context(|| format!("init failed, and logged:\n{}", self.log())).map(drop)
    }

    /// Asks the server to stop. It must succeed, and have logged nothing that holds one of `complaints`.
    pub fn stop(mut self, signal: Signal, complaints: &[&str]) -> Result<()> {
        let stopped = self.end(signal).and_then(Outcome::success);
        let log = self.log();
        stopped.with_context(|| format!("the server did not stop cleanly, and logged:\n{log}"))?;
        let is_complaint = |line: &&str| complaints.iter().chain(&["cloister:"]).any(|word| line.contains(word));
        let found: Vec<_> = log.lines().filter(is_complaint).take(20).collect();
        ensure!(found.is_empty(), "the server complained:\n{}", found.join("\n"));
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Only a test that has failed leaves its server running.
        if self.running.is_some() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The server's log ends:\n  {}", lines[lines.len().saturating_sub(30)..].join("\n  "));
        }
    }
}
