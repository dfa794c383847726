//! What Linux asks with `hvc`: the call in x0, and its arguments from x1. It gets a status in x0 and a value in x1.

use cloister_abi::syscalls::low;
use cloister_guardian_format::{PAGE, Rights};

use crate::memory::{Entry, Miss, Need};
use crate::process::{Outcome, View};
use crate::{Guardian, Machine, Refused};

/// Numbers the calls, for this side and for the test of Linux's.
macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Call { $($(#[$doc])* $name),* }
        pub const CALLS: &[Call] = &[$(Call::$name),*];
    };
}

// A *buffer* or *entry* is an address of the kernel's. A *frame* or *root* is physical. A *thread* is a root and a name.
// An *outcome* is x0, the program counter and x8, as Linux would return them to the thread.
calls! {
    /// (start of the linear map): ends the trusted boot.
    Seal,
    /// (entry, new): changes an entry, and gives the old one.
    SetEntry,
    /// (entry, new, old): the same, if it is still `old`.
    ReplaceEntry,
    /// (root, cloaked): makes a frame the root of a process's tables.
    NewRoot,
    /// (root): gives it back.
    FreeRoot,
    /// (address in the linear map): encrypts a private frame, and gives it back.
    Reclaim,
    /// (frame to, frame from): copies a private frame without encrypting it.
    CopyPage,
    /// (frame): lets devices reach it.
    OpenDma,
    /// (frame): undoes one `OpenDma`.
    CloseDma,
    /// (root, buffer, size, anchor, top of stack): cloaks a process, given its envelope.
    Load,
    /// (thread with no name yet, buffer of a `Start`): makes its stack and its first thread. Gives a name.
    Begin,
    /// (thread, outcome, the kernel's stack): runs a thread. It returns only if there is no such thread.
    Resume,
    /// (thread, address, buffer, size): copies from a process. It gives a count, which may be short but is not zero.
    Read,
    /// (thread, address, buffer, size): copies to a process, likewise.
    Write,
    /// (thread, address, old, new): replaces a futex word at once, if it is `old`. Gives what it was.
    Exchange,
    /// (thread, child's root): carries out the thread's `clone` of a new process.
    Fork,
    /// (thread): carries out its `clone` of a new thread. Gives a name.
    Clone,
    /// (thread, outcome, buffer of a `siginfo_t`): has it enter its handler. Gives the signals that it then blocks.
    Signal,
    /// (thread): stops it for good, and lets Linux release its robust locks.
    Retire,
    /// (thread, whether to clear its id): forgets it.
    EndThread,
    /// (root): ends a process, and wipes its pages.
    EndSpace,
    /// (index): gives one of the `Counts`.
    Count,
}

/// How often the Guardian has done things. Linux could tally all of them by itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub traps: usize,
    // The rest are pages.
    pub encrypted: usize,
    pub decrypted: usize,
    pub copied: usize,
    pub wiped: usize,
}

pub const REFUSED: usize = 1;
pub const ABSENT: usize = 2;
pub const ABSENT_FOR_WRITE: usize = 3;
pub const BUSY: usize = 4;

/// What follows a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// Linux goes on, with these in x0 and x1.
    Return([usize; 2]),
    /// The thread that [`Guardian::registers`] now gives runs in this view.
    Enter {
        /// Its translation.
        view: View,
        /// What Linux wants in `SP_EL1` at the next exception.
        kernel_stack: usize,
    },
}

impl<M: Machine> Guardian<M> {
    /// Answers a call, given x0 to x6.
    pub fn call(&mut self, core: usize, [number, arguments @ ..]: [usize; 7]) -> Reply {
        self.counts.traps += 1;
        let result = CALLS.get(number).map_or(Err(Miss::Forbidden), |&call| self.answer(core, call, arguments));
        if let Some(running) = &self.cores[core].running {
            return Reply::Enter { view: running.view, kernel_stack: arguments[5] };
        }
        Reply::Return(match result {
            Ok(value) => [0, value],
            Err(Miss::Absent(Need { address, access, is_busy })) => {
                let absent = if access == Rights::WRITE { ABSENT_FOR_WRITE } else { ABSENT };
                [if is_busy { BUSY } else { absent }, address - address % PAGE]
            }
            Err(Miss::Forbidden) => [REFUSED, 0],
        })
    }

    fn answer(&mut self, core: usize, call: Call, [a, b, c, d, e, f]: [usize; 6]) -> Result<usize, Miss> {
        let done = |result: Result<(), Refused>| Ok(result.map(|()| 0)?);
        match call {
            Call::Seal => done(self.seal(core, a)),
            Call::OpenDma => done(self.open_dma(a)),
            Call::CloseDma => done(self.close_dma(a)),
            _ if !self.is_sealed() => Err(Miss::Forbidden),
            Call::SetEntry => Ok(self.change_entry(a, Entry(b), None)?.0),
            Call::ReplaceEntry => Ok(self.change_entry(a, Entry(b), Some(Entry(c)))?.0),
            Call::NewRoot => done(self.new_root(a, b != 0)),
            Call::FreeRoot => done(self.free_root(a)),
            Call::Reclaim => done(self.reclaim(a)),
            Call::CopyPage => done(self.copy_page(a, b)),
            Call::Load => done(self.load(a, (b, c), d, e)),
            Call::Begin => self.begin(a, c),
            Call::Resume => self.resume(core, a, b, Outcome { x0: c, pc: d, x8: e }).map(|()| 0),
            Call::Read => self.with_thread(a, b, |this, thread| this.copy_for_linux(thread, Rights::READ, c, (d, e))),
            Call::Write => self.with_thread(a, b, |this, thread| this.copy_for_linux(thread, Rights::WRITE, c, (d, e))),
            Call::Exchange => self.with_thread(a, b, |this, thread| this.exchange_for_linux(thread, c, low(d), low(e))),
            Call::Fork => self.with_thread(a, b, |this, thread| done(this.fork(thread, c))),
            Call::Clone => self.with_thread(a, b, |this, thread| Ok(this.clone_thread(thread)?)),
            Call::Signal => self.with_thread(a, b, |this, thread| {
                this.settle(thread, Outcome { x0: c, pc: d, x8: e })?;
                this.enter_handler(thread, f)
            }),
            Call::Retire => self.with_thread(a, b, |this, thread| this.retire(thread).map(|()| 0)),
            Call::EndThread => self.end_thread(a, b, c != 0).map(|()| 0),
            Call::EndSpace => done(self.end_space(a)),
            Call::Count => {
                let Counts { traps, encrypted, decrypted, copied, wiped } = self.counts;
                [traps, encrypted, decrypted, copied, wiped].get(a).copied().ok_or(Miss::Forbidden)
            }
        }
    }
}
