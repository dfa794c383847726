//! The host calls for which a thread has left the kernel's enclave.

use cloister_abi::Errno;
use cloister_enclave_abi::{Counter, area};
use cloister_linux::LinuxHost;
use cloister_relay::{BUFFER_SIZE, Need};

use crate::buffers::{Desk, Place};
use crate::futex::Futexes;
use crate::line::Errand;
use crate::rule::Rule;
use crate::thread::Thread;
use crate::{Route, counters, service};

impl Thread<'_> {
    /// The desk, and this thread's place at it. Only the kernel's enclave has any business there.
    pub fn at_desk(&self) -> (Desk, Place) {
        let found = self.process.reach.desk.and_then(|desk| Some((desk, desk.place(self.number)?)));
        found.unwrap_or_else(|| Rule::Interface.broken("asked for what only the kernel's enclave may"))
    }

    /// Gets the thread with this number a clerk, if it will need one.
    pub fn hire_clerk(&self, thread: usize) -> Result<(), Errno> {
        if self.process.reach.desk.is_none() || !matches!(self.process.application.route, Route::Process) {
            return Ok(());
        }
        self.at_desk().1.line().ask(Errand::Hire(thread))
    }

    /// Carries out the call in the thread's buffer.
    pub fn call_host(&self, has_missed_the_queue: bool) -> Result<(), Errno> {
        let (desk, place) = self.at_desk();
        counters::add(Counter::CallsByExit);
        if has_missed_the_queue {
            desk.queue().note_miss(&Futexes);
        }
        match self.process.application.route {
            Route::Process => return self.call_from_afar(desk, place),
            Route::Keys(service) => service.serve(&mut self.copy.borrow_mut(), place),
            Route::Unconfined => service::serve_unguarded(place),
        }
        Ok(())
    }

    fn call_from_afar(&self, desk: Desk, place: Place) -> Result<(), Errno> {
        // The commonest calls need no descriptor, and so need not wait for another process.
        // SAFETY: the area is this thread's. A holder is at its enclave's mercy, which is why it has nothing.
        let buffer = || unsafe { &mut self.area.part(area::BUFFER)[..BUFFER_SIZE] };
        match cloister_relay::need(buffer()) {
            Need::Nothing => cloister_relay::serve(&LinuxHost, buffer()),
            Need::Sleep(timeout) => {
                place.line().sleep(timeout);
                cloister_relay::answer_nothing(buffer());
            }
            Need::Unpark(thread) if desk.place(thread.0 as usize).is_some_and(|other| other.line().ring()) => {
                cloister_relay::answer_nothing(buffer());
            }
            Need::Watch => {
                place.line().ask(Errand::Call)?;
                place.line().silence();
            }
            Need::Unpark(_) | Need::Host => place.line().ask(Errand::Call)?,
        }
        Ok(())
    }
}
