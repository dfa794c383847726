//! The kernel's one thread of its own. It runs timers, reads ahead, and passes on the signals that reach the launcher.

use cloister_boot::{Notice, STATUS_FAILED};
use cloister_hostcall::streams::Position;
use cloister_hostcall::system::Watched;
use cloister_platform::ThreadId;

use crate::host::Host;
use crate::prelude::*;
use crate::process::FIRST_PID;
use crate::signal::{SigInfo, Signal};

/// What the host may send a private application. Others, such as SIGFPE or SIGALRM, would tell it that something has
/// happened inside it, and its handlers would act on that.
const OPERATORS_SIGNALS: [u32; 12] = [
    linux::SIGHUP,
    linux::SIGINT,
    linux::SIGQUIT,
    linux::SIGTERM,
    linux::SIGKILL,
    linux::SIGUSR1,
    linux::SIGUSR2,
    linux::SIGWINCH,
    linux::SIGTSTP,
    linux::SIGTTIN,
    linux::SIGTTOU,
    linux::SIGCONT,
];

impl Kernel {
    /// Runs the service thread, `thread`, for as long as the application lasts.
    pub fn serve(&'static self, thread: ThreadId) {
        loop {
            let mut control = [Watched::new(self.control, Events::IN)];
            let is_busy = self.pages.read_ahead();
            let next_timer = self.timers.run_due(self);
            self.host.park(thread, if is_busy { Some(Duration::ZERO) } else { next_timer }, &mut control);
            if Host::ready(&control[0]).is_empty() {
                continue;
            }
            let mut notices = [0; 64];
            match self.host.read(self.control, Position::Stream, &mut notices) {
                Ok(count @ 1..) => notices[..count].iter().for_each(|&byte| self.act_on(Notice::decode(byte))),
                Err(Errno::EAGAIN) => {}
                // The launcher is gone.
                Ok(0) | Err(_) => return self.end(STATUS_FAILED),
            }
        }
    }

    fn act_on(&'static self, notice: Notice) {
        let (Notice::Signal(number) | Notice::TerminalSignal(number)) = notice;
        if self.is_private && !OPERATORS_SIGNALS.contains(&number.into()) {
            return;
        }
        let Ok(signal) = Signal::new(number.into()) else { return };
        let Some(first) = self.processes.process(FIRST_PID) else { return };
        if let Notice::TerminalSignal(_) = notice {
            self.terminals.host_signal(self, signal);
            // The launcher stops when the first process does, so they go on together, wherever the terminal is.
            if signal == Signal::CONT && first.crew.lock().stop.is_some() {
                self.signal_group(first.group(), signal);
            }
        } else {
            // As from outside a pid namespace, the sender has no number here.
            let uid = first.leader().credentials().user.real;
            let _ = first.send(self, SigInfo::sender(signal, linux::SI_USER.cast_signed(), 0, uid));
        }
    }
}
