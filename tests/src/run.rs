//! Runs a command under a time limit, and collects what it writes.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use similar::TextDiff;

/// How long a run may take. It is only there to end a hang, so it suits a slow and busy machine.
pub const TIME_LIMIT: Duration = Duration::from_secs(120);

/// How many lines of a diff or of an output a failure shows.
const SHOWN_LINES: usize = 30;

/// What a command did.
#[derive(Debug)]
pub struct Outcome {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Requires this exit status.
    pub fn exits(self, code: i32) -> Result<Self> {
        ensure!(self.status.code() == Some(code), "expected exit status: {code}, got {self}");
        Ok(self)
    }

    /// Requires exit status 0.
    pub fn success(self) -> Result<Self> {
        self.exits(0)
    }

    /// Requires exactly this standard output.
    pub fn prints(self, expected: &str) -> Result<Self> {
        ensure!(self.stdout == expected, "{}{}{}", self.status, diff(expected, &self.stdout), self.errors());
        Ok(self)
    }

    /// Requires standard error to hold `text`.
    pub fn complains(self, text: &str) -> Result<Self> {
        ensure!(self.stderr.contains(text), "expected {text:?} on standard error, got {self}");
        Ok(self)
    }

    /// Requires the status and both outputs to be those of `reference`.
    pub fn matches(self, reference: &Self) -> Result<Self> {
        let this = self.prints(&reference.stdout)?;
        ensure!(this.status == reference.status, "expected {}, got {this}", reference.status);
        ensure!(this.stderr == reference.stderr, "standard error differs{}", diff(&reference.stderr, &this.stderr));
        Ok(this)
    }

    fn errors(&self) -> String {
        tail("standard error", &self.stderr)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}{}", self.status, tail("standard output", &self.stdout), self.errors())
    }
}

fn diff(expected: &str, got: &str) -> String {
    let diff =
        TextDiff::from_lines(expected, got).unified_diff().context_radius(1).header("expected", "got").to_string();
    let mut lines = diff.lines();
    let shown: String = lines.by_ref().take(SHOWN_LINES).map(|line| format!("\n  {line}")).collect();
    match lines.count() {
        0 => shown,
        more => format!("{shown}\n  and {more} more lines"),
    }
}

fn tail(title: &str, text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    match &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
        [] => String::new(),
        last => format!("\n{title} ends:\n  {}", last.join("\n  ")),
    }
}

/// Runs a [`Command`] under [`TIME_LIMIT`], in a process group of its own.
pub trait Run {
    /// Starts it with a pipe for standard input.
    fn start(&mut self) -> Result<Running>;
    /// Runs it to its end with no input.
    fn run(&mut self) -> Result<Outcome> {
        self.run_within(TIME_LIMIT)
    }
    /// The same, with a limit of the caller's.
    fn run_within(&mut self, limit: Duration) -> Result<Outcome>;
}

impl Run for Command {
    fn start(&mut self) -> Result<Running> {
        Running::piped(self.stdin(Stdio::piped()))
    }

    fn run_within(&mut self, limit: Duration) -> Result<Outcome> {
        let mut running = Running::piped(self.stdin(Stdio::null()))?;
        running.allow(limit);
        running.finish()
    }
}

/// One of a command's outputs.
struct Stream {
    /// `None` after its end.
    source: Option<File>,
    bytes: Vec<u8>,
}

impl Stream {
    fn new(source: Option<impl Into<OwnedFd>>) -> Self {
        Self { source: source.map(|source| File::from(source.into())), bytes: Vec::new() }
    }

    fn read(&mut self) -> io::Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        let mut buffer = [0; 16384];
        match source.read(&mut buffer) {
            Ok(0) => self.source = None,
            Ok(length) => self.bytes.extend(&buffer[..length]),
            // This is how a terminal ends.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => self.source = None,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

/// A command that has started and leads a process group. Dropping it before it has finished kills that group.
pub struct Running {
    child: Child,
    reaped: bool,
    input: Option<File>,
    stdout: Stream,
    stderr: Stream,
    /// How much of standard output [`Running::expect`] has passed.
    seen: usize,
    deadline: Instant,
}

impl Running {
    fn piped(command: &mut Command) -> Result<Self> {
        command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let input = child.stdin.take().map(|pipe| File::from(OwnedFd::from(pipe)));
        let (stdout, stderr) = (Stream::new(child.stdout.take()), Stream::new(child.stderr.take()));
        Ok(Self::new(child, input, stdout, stderr))
    }

    /// Takes over a session leader, given the master side of its terminal.
    pub fn on_terminal(child: Child, master: File) -> Result<Self> {
        Ok(Self::new(child, Some(master.try_clone()?), Stream::new(Some(master)), Stream::new(None::<File>)))
    }

    fn new(child: Child, input: Option<File>, stdout: Stream, stderr: Stream) -> Self {
        Self { child, reaped: false, input, stdout, stderr, seen: 0, deadline: Instant::now() + TIME_LIMIT }
    }

    /// Gives the command `limit` from now, in place of what was left.
    pub fn allow(&mut self, limit: Duration) {
        self.deadline = Instant::now() + limit;
    }

    /// The process's id.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Signals the process, and not the rest of its group.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid(), signal)?)
    }

    /// Writes to its standard input.
    pub fn send(&mut self, text: &str) -> Result<()> {
        Ok(io::Write::write_all(self.input.as_mut().context("the command has no input")?, text.as_bytes())?)
    }

    /// Reads standard output up to the next `text`, and returns what came before it.
    pub fn expect(&mut self, text: &str) -> Result<String> {
        loop {
            let unseen = &self.stdout.bytes[self.seen..];
            if let Some(at) = unseen.windows(text.len()).position(|window| window == text.as_bytes()) {
                self.seen += at + text.len();
                return Ok(String::from_utf8_lossy(&unseen[..at]).into_owned());
            }
            ensure!(self.stdout.source.is_some(), "the output ended without {text:?}{}", self.so_far());
            self.read().with_context(|| format!("waiting for {text:?}"))?;
        }
    }

    /// Closes its input, and waits until it has ended and nothing holds its outputs open.
    pub fn finish(mut self) -> Result<Outcome> {
        // Closing a terminal's last master would hang it up, but `stdout` holds another.
        self.input = None;
        while self.stdout.source.is_some() || self.stderr.source.is_some() {
            self.read()?;
        }
        let ended = pidfd_open(self.pid(), PidfdFlags::empty())?;
        self.wait_for(&mut [PollFd::new(&ended, PollFlags::IN)])?;
        let status = self.child.wait()?;
        self.reaped = true;
        Ok(Outcome { status, stdout: self.stdout.text(), stderr: self.stderr.text() })
    }

    /// Waits for either output, and reads from those that are ready.
    fn read(&mut self) -> Result<()> {
        let sources = [&self.stdout.source, &self.stderr.source].into_iter().flatten();
        let mut polled: Vec<_> = sources.map(|source| PollFd::new(source, PollFlags::IN)).collect();
        self.wait_for(&mut polled)?;
        let ready: Vec<_> = polled.iter().map(|polled| !polled.revents().is_empty()).collect();
        let open = [&mut self.stdout, &mut self.stderr].into_iter().filter(|stream| stream.source.is_some());
        for (stream, _) in open.zip(ready).filter(|&(_, ready)| ready) {
            stream.read()?;
        }
        Ok(())
    }

    fn wait_for(&self, sources: &mut [PollFd<'_>]) -> Result<()> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let timeout = Timespec::try_from(left)?;
        if left.is_zero() || retry_on_intr(|| poll(sources, Some(&timeout)))? == 0 {
            bail!("the time limit passed{}", self.so_far());
        }
        Ok(())
    }

    fn so_far(&self) -> String {
        tail("standard output", &self.stdout.text()) + &tail("standard error", &self.stderr.text())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Until the child is reaped, its id cannot name anyone else's group.
        if !self.reaped {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
