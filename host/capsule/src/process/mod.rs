//! An enclave in a process of its own, the *cell*. This is the host's side, which assumes that the enclave has taken the
//! cell over.
//!
//! The cell is a fresh program, not a fork, so it has no copy of the host's memory. A thread of the host's, the *warden*,
//! starts it and waits for it. Linux kills the cell if that thread ends, which it does only with the host.

pub mod cell;
mod filter;
mod shared;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, io};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use zerocopy::IntoBytes;

use self::shared::{Shared, Side, Spinner, Terms, VERSION};
use crate::capsule::Holder;
use crate::error::cannot;
use crate::memory::Buffer;
use crate::{Error, Options, Platform, Rule};

pub struct Process {
    state: Arc<State>,
    /// Names the cell even if the application reaps its children itself.
    cell: OwnedFd,
    warden: Option<JoinHandle<()>>,
    spinners: Vec<Spinner>,
    time_limit: Option<Duration>,
}

struct State {
    shared: Shared,
    fate: OnceLock<Error>,
}

impl Process {
    pub fn start(image: &[u8], options: &Options) -> Result<Self, Error> {
        let (file, shared) = share(image, options).map_err(cannot("make its parameter buffers"))?;
        let state = Arc::new(State { shared, fate: OnceLock::new() });
        let unstartable = |error| {
            let program = options.program.display();
            Error::Load(format!(
                "cannot start {program}: {error}; install it, or give its path as the option `program`"
            ))
        };
        let mut command = Command::new(find(&options.program).map_err(unstartable)?);
        command.env_clear().current_dir("/").process_group(0).stdin(file).stdout(Stdio::null()).stderr(Stdio::null());

        let ((sender, receiver), watched) = (mpsc::channel(), state.clone());
        let warden = thread::Builder::new().name("enclave warden".into()).spawn(move || match spawn(command) {
            Ok((mut child, cell)) => {
                let _ = sender.send(Ok(cell));
                watched.end(child.wait());
            }
            Err(error) => drop(sender.send(Err(error))),
        });
        let warden = Some(warden.map_err(cannot("start a thread"))?);
        let cell = receiver.recv().map_err(cannot("start a thread"))?.map_err(unstartable)?;
        let spinners = (0..options.threads).map(|_| Spinner::default()).collect();
        let process = Self { state, cell, warden, spinners, time_limit: options.time_limit };
        (0..options.threads).try_for_each(|thread| process.wait(thread))?;
        Ok(process)
    }

    fn check(&self) -> Result<(), Error> {
        self.state.fate.get().cloned().map_or(Ok(()), Err)
    }

    fn wait(&self, thread: usize) -> Result<(), Error> {
        let turn = self.state.shared.turn(thread);
        let deadline = self.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let mut has_turn = self.spinners[thread].spin(&turn, Side::Host);
        while !has_turn {
            self.check()?;
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            has_turn = turn.sleep(Side::Host, left);
            if !has_turn && left == Some(Duration::ZERO) {
                return Err(self.stop(Error::Broke(Rule::Time)));
            }
        }
        self.check()
    }
}

impl Holder for Process {
    fn buffer(&self, thread: usize) -> Buffer<'_> {
        self.state.shared.buffer(thread)
    }

    fn resume(&self, thread: usize) -> Result<(), Error> {
        self.check()?;
        self.state.shared.turn(thread).pass(Side::Cell);
        self.wait(thread)
    }

    fn stop(&self, reason: Error) -> Error {
        let reason = self.state.fate.get_or_init(|| reason).clone();
        // It fails only if the cell has already ended.
        let _ = pidfd_send_signal(&self.cell, Signal::KILL);
        reason
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(Error::Failed("it was unloaded".into()));
        let _ = self.warden.take().map(JoinHandle::join);
    }
}

impl State {
    /// Says why the cell ended, and releases every caller. Nothing can change a turn any more.
    fn end(&self, status: io::Result<ExitStatus>) {
        self.fate.get_or_init(|| match (status.as_ref().ok().and_then(ExitStatus::signal), self.shared.report()) {
            (Some(libc::SIGSYS), _) => Error::Broke(Rule::SystemCall),
            // A fault inside the enclave is no signal, so this one came after an exit.
            (Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGTRAP | libc::SIGFPE), _) => {
                Error::Broke(Rule::Exit)
            }
            (_, Some(report)) => report,
            (_, None) => Error::Failed(match status {
                Ok(status) if status.code() == Some(cell::UNUSABLE.into()) => {
                    "cloister-capsule is of another version than this library, or has no memory".into()
                }
                Ok(status) => format!("its process ended ({status})"),
                Err(_) => "its process ended, and the application reaped it".into(),
            }),
        });
        for turn in (0..self.shared.threads).map(|thread| self.shared.turn(thread)) {
            // The enclave may have hidden that a caller sleeps.
            turn.pass(Side::Host);
            turn.wake();
        }
    }
}

fn share(image: &[u8], options: &Options) -> io::Result<(File, Shared)> {
    let Options { platform, threads, buffer_size, enclave_size, .. } = *options;
    let (host, is_model) = (std::process::id() as usize, (platform == Platform::SgxModel).into());
    let signature = options.signature.as_deref().unwrap_or_default();
    let (image_size, signature_size) = (image.len(), signature.len());
    let terms =
        Terms { version: VERSION, host, is_model, threads, buffer_size, enclave_size, image_size, signature_size };
    let file = File::from(memfd_create(c"enclave parameters", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(terms.mapped_size() as u64)?;
    file.write_all_at(terms.as_bytes(), 0)?;
    file.write_all_at(image, terms.mapped_size() as u64)?;
    file.write_all_at(signature, (terms.mapped_size() + image_size) as u64)?;
    // If the file shrank, the host would get SIGBUS.
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    let shared = Shared::map(file.as_fd(), &terms)?;
    Ok((file, shared))
}

/// The cell gets neither our `PATH` nor our folder, so its program is found here.
fn find(program: &Path) -> io::Result<PathBuf> {
    if program.components().count() != 1 {
        return std::path::absolute(program);
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    std::path::absolute(found.ok_or_else(|| io::Error::other("it is not on PATH"))?)
}

fn spawn(mut command: Command) -> io::Result<(Child, OwnedFd)> {
    let mut child = command.spawn()?;
    match pidfd_open(Pid::from_child(&child), PidfdFlags::empty()) {
        Ok(cell) => Ok((child, cell)),
        Err(error) => child.kill().and(child.wait()).and(Err(error.into())),
    }
}
