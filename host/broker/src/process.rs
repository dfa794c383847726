//! The broker's process. It is not the launcher's, so nothing that it is asked can hold up signals, and it goes on
//! while the launcher is stopped.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use cloister_boot::STATUS_FAILED;
use cloister_boot::broker::Mode;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::Broker;
use crate::lane::{self, Service};
use crate::threads::Threads;

/// What root needs to act as any user in a granted folder, and to listen on a granted port.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// A broker that has started. It ends when this is dropped or the launcher dies, whatever it is doing.
pub struct Running {
    /// Its process, which is the launcher's child.
    pub process: Pid,
    _lifeline: PipeWriter,
}

impl Broker {
    /// Starts a child process that serves the application whose first host process is `keeper`.
    ///
    /// # Safety
    /// The calling process must have no other thread.
    pub unsafe fn start(self, keeper: Pid) -> io::Result<Running> {
        let (watched, lifeline) = io::pipe()?;
        // SAFETY: with no other thread, the child finds no lock held and nothing half made.
        let child = unsafe { libc::fork() };
        if child < 0 {
            return Err(io::Error::last_os_error());
        }
        if let Some(process) = Pid::from_raw(child) {
            return Ok(Running { process, _lifeline: lifeline });
        }
        drop(lifeline);
        let _ = rustix::thread::set_name(c"cloister-broker");
        let served = shed_privileges().and_then(|()| self.serve(keeper, &watched));
        if let Err(error) = &served {
            eprintln!("cloister: the broker cannot go on: {error}; check `ulimit -a`");
        }
        cloister_linux::raw::exit_process(if served.is_ok() { 0 } else { STATUS_FAILED })
    }

    /// Gives each lane a thread at its first request, until `lifeline` is cut.
    pub(crate) fn serve(self, keeper: Pid, lifeline: &PipeReader) -> io::Result<()> {
        let Self { lanes: mut idle, mode, enclave_device, mut files, network } = self;
        if mode != Mode::Brokered {
            files.use_namespace_of(keeper);
        }
        let service = Arc::new(Service { files, network, threads: Threads::new(keeper), enclave_device });
        while let Some((index, events)) = next_news(&idle, lifeline)? {
            let (socket, service) = (idle.remove(index), service.clone());
            if !events.contains(PollFlags::HUP) {
                thread::Builder::new().spawn(move || lane::serve(&socket, &service))?;
            }
        }
        Ok(())
    }
}

/// Waits until something happens on one of `lanes`, or `lifeline` is cut.
fn next_news(lanes: &[OwnedFd], lifeline: &PipeReader) -> io::Result<Option<(usize, PollFlags)>> {
    let mut sources = vec![PollFd::new(lifeline, PollFlags::IN)];
    sources.extend(lanes.iter().map(|lane| PollFd::new(lane, PollFlags::IN)));
    retry_on_intr(|| poll(&mut sources, None))?;
    let first = sources.iter().map(PollFd::revents).enumerate().find(|(_, events)| !events.is_empty());
    Ok(first.and_then(|(index, events)| Some((index.checked_sub(1)?, events))))
}

fn shed_privileges() -> io::Result<()> {
    // The kernel has applied the program's own mask.
    rustix::process::umask(rustix::fs::Mode::empty());
    let kept = rustix::thread::capabilities(None)?.effective & CAPABILITIES;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
