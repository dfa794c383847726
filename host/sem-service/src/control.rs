//! Commanding a service from another process, and starting one.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use cloister_sem_abi::local::Wish;
use cloister_sem_abi::{self as abi, SessionId};
use cloister_sem_client::local::{Address, exchange};
use rustix::fd::OwnedFd;
use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, recv};
use serde_json::Value;

use crate::Error;
use crate::error::Step;
use crate::place::{Place, open_beside};

/// How long a service may take to start.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often to ask meanwhile.
const PAUSE: Duration = Duration::from_millis(5);

/// The service at a socket, if there is one.
pub struct Control(pub PathBuf);

impl Control {
    fn address(&self, user: Option<u32>) -> Result<Address, abi::Error> {
        Address::new(self.0.as_os_str().as_bytes(), user)
    }

    /// It asks whoever serves the socket, since these wishes give nothing away, and nothing that comes back is run.
    fn ask(&self, wish: Wish, argument: u32) -> Result<OwnedFd, Error> {
        let greeting = self.address(None).and_then(|it| exchange(it.dial()?, wish, SessionId::SERVICE, argument));
        greeting.map(|greeting| greeting.connection).map_err(|source| self.fault(source))
    }

    fn fault(&self, source: abi::Error) -> Error {
        Error::Service { path: self.0.clone(), source }
    }

    /// Whether one answers, even if only to refuse.
    pub fn is_running(&self) -> bool {
        !matches!(self.ask(Wish::Settle, 0), Err(Error::Service { source: abi::Error::Unreachable, .. }))
    }

    /// The user that runs it. It fails unless that is root, the caller's own or `trusted`.
    pub fn user(&self, trusted: Option<u32>) -> Result<u32, Error> {
        self.address(trusted).and_then(|it| it.check(&it.dial()?)).map_err(|source| self.fault(source))
    }

    /// What it is, and what it has counted.
    pub fn status(&self) -> Result<Value, Error> {
        let (connection, mut text) = (self.ask(Wish::Status, 0)?, [0; 4096]);
        let (length, _) = retry_on_intr(|| recv(&connection, &mut text, RecvFlags::empty())).step("send its status")?;
        serde_json::from_slice(&text[..length]).map_err(|_| self.fault(abi::Error::Malformed))
    }

    /// Has it admit the processes of another user.
    pub fn allow(&self, user: u32) -> Result<(), Error> {
        self.ask(Wish::Allow, user).map(drop)
    }

    /// Has it end, and waits for that.
    pub fn stop(&self) -> Result<(), Error> {
        let connection = self.ask(Wish::Stop, 0)?;
        retry_on_intr(|| recv(&connection, &mut [0], RecvFlags::empty())).map(drop).step("end")
    }

    /// Unless one is running, starts `serve` in the background, with a log beside the socket.
    pub fn start(&self, serve: &mut Command) -> Result<(), Error> {
        if self.is_running() {
            return Ok(());
        }
        // Of several commands that start at once, one starts the service and the others find it.
        let (turn, _) = open_beside(&self.0, "log")?;
        turn.lock().step("lock its log")?;
        let start = Instant::now();
        // One that was started by hand may be about to answer, or an idle one about to end.
        while Place::is_claimed(&self.0) && start.elapsed() < PATIENCE {
            if self.is_running() {
                return Ok(());
            }
            thread::sleep(PAUSE);
        }
        // The service would keep the lock, if it got that same open file.
        let (log, path) = open_beside(&self.0, "log")?;
        log.set_len(0).step("empty its log")?;
        // It holds the pipe until it ends.
        let (ended, lasting) = std::io::pipe().step("make a pipe")?;
        // SAFETY: `detach` makes only system calls.
        unsafe { serve.stdin(Stdio::null()).stdout(lasting).stderr(log).current_dir("/").pre_exec(detach) };
        let started = serve.status();
        serve.stdout(Stdio::null());
        started.step("start")?;
        rustix::io::ioctl_fionbio(&ended, true).step("watch a pipe")?;
        while !self.is_running() {
            if rustix::io::read(&ended, &mut [0]) == Ok(0) || start.elapsed() > PATIENCE {
                return Err(Error::Start(last_words(&path)));
            }
            thread::sleep(PAUSE);
        }
        Ok(())
    }
}

/// The service must be no child of the program that is about to run, nor hold its terminal or its descriptors.
fn detach() -> std::io::Result<()> {
    // SAFETY: this is a new process with one thread, and each half goes on to `exec` or `_exit`.
    unsafe {
        match libc::fork() {
            -1 => return Err(std::io::Error::last_os_error()),
            0 => {}
            _ => libc::_exit(0),
        }
        libc::setsid();
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
    }
    Ok(())
}

fn last_words(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let line = text.lines().last().map(|line| line.trim_start_matches("cloister: ").to_owned());
    line.unwrap_or_else(|| format!("{} does not say why", log.display()))
}
