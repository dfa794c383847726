//! Stays with the application: passes signals on, starts the broker and the helpers, stops when it stops, and waits for the end.
//!
//! The kernel is not trusted here. Nothing waits on the control socket alone, and unknown bytes are dropped.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use cloister_boot::{Notice, Report};
use cloister_broker::{Broker, Running};
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, signalfd_siginfo};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};

use crate::error::Step;
use crate::helper::Helper;
use crate::sys::{self, Signals};
use crate::{Error, Operation};

/// The launcher, while the application runs.
pub(crate) struct Supervisor {
    signals: OwnedFd,
    /// `None` once every process of the application has closed its end.
    control: Option<UnixStream>,
    /// Whether the launcher had children before the kernel, as with a shell's `> >(tee log)`. They may be waiting for us.
    has_other_children: bool,
    /// The signal that last asked the application to stop, if it has not stopped since.
    stop_request: Option<Signal>,
    /// The broker, until it is first needed.
    unstarted: Option<Broker>,
    /// The broker, from then until the kernel ends.
    running: Option<Running>,
    /// Whether the broker failed or was killed, for which the application was ended.
    has_lost_broker: bool,
    /// The courier, until it is first needed.
    courier: Option<Helper>,
    /// What the program gets in place of SIGTERM, and how long it may then take.
    stop_signal: i32,
    stop_timeout: Option<Duration>,
    /// When that time is up.
    deadline: Option<Instant>,
}

impl Supervisor {
    /// Blocks every signal, so that none is lost from here on, and adopts orphans.
    pub fn new(control: UnixStream, operation: &Operation) -> io::Result<Self> {
        sys::block(Signals::MAX)?;
        // While it is ignored, Linux discards children's statuses.
        sys::reset_action(SIGCHLD);
        process::set_child_subreaper(Some(process::getpid()))?;
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_other_children = process::waitid(WaitId::All, look).is_ok();
        Ok(Self {
            signals: sys::signal_queue()?,
            control: Some(control),
            has_other_children,
            stop_request: None,
            unstarted: None,
            running: None,
            has_lost_broker: false,
            courier: None,
            stop_signal: operation.stop_signal.map_or(SIGTERM, |signal| signal as i32),
            stop_timeout: operation.stop_timeout,
            deadline: None,
        })
    }

    /// Returns how `kernel` ended, once the rest of the application has too.
    pub fn watch(
        mut self,
        kernel: Pid,
        broker: Broker,
        courier: Option<Helper>,
        scribe: Option<Helper>,
    ) -> Result<WaitStatus, Error> {
        (self.unstarted, self.courier) = (Some(broker), courier);
        let status = self.serve(kernel, scribe).step("stay with the application")?;
        if self.has_lost_broker { Err(Error::BrokerLost) } else { Ok(status) }
    }

    fn serve(&mut self, kernel: Pid, scribe: Option<Helper>) -> io::Result<WaitStatus> {
        release_streams()?;
        start_helper(scribe)?;
        if self.unstarted.as_ref().is_some_and(Broker::is_needed_at_once) {
            self.start_broker(kernel)?;
        }
        let mut ending = None;
        loop {
            let [errands, lanes] = self.wait_for_news()?;
            if !errands.is_empty() {
                start_helper(self.courier.take().filter(|_| !errands.contains(PollFlags::HUP)))?;
            }
            if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                // The kernel still closes the volumes.
                self.forward(libc::SIGKILL, libc::SI_USER);
            }
            match lanes {
                lanes if lanes.contains(PollFlags::HUP) => self.unstarted = None,
                lanes if lanes.is_empty() => {}
                _ => self.start_broker(kernel)?,
            }
            while let Some((signal, code)) = self.next_signal()? {
                match (signal, ending) {
                    (SIGCHLD, _) => {}
                    (SIGTERM, None) => {
                        let deadline = self.stop_timeout.and_then(|timeout| Instant::now().checked_add(timeout));
                        self.deadline = self.deadline.or(deadline);
                        self.forward(self.stop_signal, libc::SI_USER);
                    }
                    (_, None) => self.forward(signal, code),
                    // A process that outlives the kernel must not make the command impossible to interrupt.
                    (SIGHUP | SIGINT | SIGQUIT | SIGTERM, Some(status)) => return Ok(status),
                    (_, Some(_)) => {}
                }
            }
            let has_stopped = self.read_reports();
            let has_children = self.reap(kernel, &mut ending)?;
            match ending {
                Some(status) if !has_children || (self.has_other_children && self.control.is_none()) => {
                    return Ok(status);
                }
                Some(_) => (self.unstarted, self.running) = (None, None),
                None if has_stopped => {
                    // The application's other processes may go on, and need it.
                    self.start_broker(kernel)?;
                    self.stop()?;
                }
                None => {}
            }
        }
    }

    /// Returns what has happened on the socket of a courier, and on the lanes of a broker, that have not started.
    fn wait_for_news(&self) -> io::Result<[PollFlags; 2]> {
        let mut sources = vec![PollFd::new(&self.signals, PollFlags::IN)];
        sources.extend(self.control.iter().map(|control| PollFd::new(control, PollFlags::IN)));
        let errands = sources.len();
        sources.extend(self.courier.iter().map(|courier| PollFd::new(&courier.input, PollFlags::IN)));
        let first_lane = sources.len();
        sources.extend(self.unstarted.iter().flat_map(Broker::lanes).map(|lane| PollFd::new(lane, PollFlags::IN)));
        let left = self.deadline.and_then(|end| Timespec::try_from(end.saturating_duration_since(Instant::now())).ok());
        retry_on_intr(|| poll(&mut sources, left.as_ref()))?;
        Ok([&sources[errands..first_lane], &sources[first_lane..]]
            .map(|part| part.iter().map(PollFd::revents).collect()))
    }

    fn start_broker(&mut self, kernel: Pid) -> io::Result<()> {
        if let Some(broker) = self.unstarted.take() {
            // SAFETY: The launcher has no other thread: one would take signals that are the application's.
            self.running = Some(unsafe { broker.start(kernel) }?);
        }
        Ok(())
    }

    /// Collects the children that have ended, notes `kernel`'s status, and returns whether any are left.
    fn reap(&mut self, kernel: Pid, ending: &mut Option<WaitStatus>) -> io::Result<bool> {
        let broker = self.running.as_ref().map(|broker| broker.process);
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == kernel => *ending = ending.or(Some(status)),
                Ok(Some((pid, status)))
                    if Some(pid) == broker && status.exit_status() != Some(0) && ending.is_none() =>
                {
                    self.has_lost_broker = true;
                    process::kill_process(kernel, Signal::KILL)?;
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    /// The number and `si_code` of a signal that is waiting.
    fn next_signal(&self) -> io::Result<Option<(i32, i32)>> {
        let mut record = [0; size_of::<signalfd_siginfo>()];
        match rustix::io::read(&self.signals, &mut record) {
            Err(Errno::AGAIN) => return Ok(None),
            result => result?,
        };
        let field = |offset: usize| i32::from_ne_bytes(std::array::from_fn(|index| record[offset + index]));
        Ok(Some((field(offset_of!(signalfd_siginfo, ssi_signo)), field(offset_of!(signalfd_siginfo, ssi_code)))))
    }

    fn forward(&mut self, signal: i32, code: i32) {
        match signal {
            SIGTSTP | SIGTTIN | SIGTTOU => self.stop_request = Signal::from_named_raw(signal),
            SIGCONT => self.stop_request = None,
            _ => {}
        }
        if let (Some(control), Some(notice)) = (&self.control, notice(signal, code)) {
            // A kernel that has gone, or has let the socket fill up, goes without.
            let _ = send(control, &[notice.encode()], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    /// Returns whether the first process has stopped.
    fn read_reports(&mut self) -> bool {
        let Some(control) = &self.control else { return false };
        let mut reports = [0; 256];
        match recv(control, &mut reports, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => false,
            Ok((0, _)) | Err(_) => {
                self.control = None;
                false
            }
            Ok((length, _)) => reports[..length].contains(&(Report::Stopped as u8)),
        }
    }

    /// Stops until continued, by the signal that stopped the application, so that the shell reports the right one.
    fn stop(&mut self) -> io::Result<()> {
        let signal = self.stop_request.take().unwrap_or(Signal::STOP);
        sys::reset_action(signal.as_raw());
        process::kill_process(process::getpid(), signal)?;
        sys::block(!sys::only(signal.as_raw()))?;
        sys::block(Signals::MAX)?;
        if sys::pending()? & sys::only(SIGCONT) == 0 {
            // Linux does not let the terminal stop a group that no shell could continue. Neither do we.
            self.forward(SIGCONT, libc::SI_KERNEL);
        }
        Ok(())
    }
}

fn start_helper(helper: Option<Helper>) -> io::Result<()> {
    // SAFETY: The launcher has no other thread: one would take signals that are the application's.
    helper.map_or(Ok(()), |helper| unsafe { helper.start() })
}

fn notice(signal: i32, code: i32) -> Option<Notice> {
    let is_for_the_group = match signal {
        SIGCONT => true,
        SIGHUP | SIGINT | SIGQUIT | SIGTSTP | SIGTTIN | SIGTTOU | SIGWINCH => code == libc::SI_KERNEL,
        _ => false,
    };
    u8::try_from(signal).ok().map(if is_for_the_group { Notice::TerminalSignal } else { Notice::Signal })
}

/// Lets go of standard input and output, so that the other end of a pipe notices when the program closes them.
fn release_streams() -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    Ok(rustix::stdio::dup2_stdout(&nothing)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_terminals_signals_and_sigcont_reach_the_whole_group() {
        assert_eq!(notice(SIGINT, libc::SI_KERNEL), Some(Notice::TerminalSignal(2)));
        assert_eq!(notice(SIGINT, libc::SI_USER), Some(Notice::Signal(2)));
        assert_eq!(notice(SIGCONT, libc::SI_USER), Some(Notice::TerminalSignal(18)));
        assert_eq!(notice(libc::SIGALRM, libc::SI_KERNEL), Some(Notice::Signal(14)));
    }
}
