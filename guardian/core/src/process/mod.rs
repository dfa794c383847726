//! Protected processes: their threads, their system calls, and what Linux may learn of each.

mod capabilities;
mod clone;
mod frame;
mod granting;
mod linker;
mod mapping;
mod objects;
mod regions;
mod signals;
mod start;
mod switch;
mod syscall;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_guardian_format::{Cipher, Manifest, USER_END};
use rangemap::RangeMap;

use crate::memory::{Miss, Need, Version};
use crate::{Guardian, Machine, Refused};
use capabilities::Grants;
pub use regions::Backing;
use regions::Region;
use signals::Signals;
pub use switch::{Exception, Handover, Outcome, View};
use syscall::Call;

/// What no process may use of the heap. It covers a note for every frame, and the ending of a process.
const RESERVE: usize = 48 << 20;

/// An adapted program whose envelope has been opened.
pub struct Image {
    pub manifest: Manifest,
    pub cipher: Cipher,
    /// What is added to the manifest's addresses.
    bias: usize,
}

/// A protected process.
pub struct Space {
    pub image: Rc<Image>,
    /// What the process has asked for. Linux's own list is never consulted.
    pub regions: RangeMap<usize, Region>,
    /// What the private pages that have no valid entry must hold. Those that were never touched are not listed.
    pub absent: BTreeMap<usize, Version>,
    /// Where Linux is discarding pages. Those that it still has must not be woken.
    pub frozen: Vec<Range<usize>>,
    /// From the first break to the present one, once Linux has said where that is.
    heap: Option<Range<usize>>,
    /// The threads that are not running, by their names.
    threads: BTreeMap<usize, Box<Thread>>,
    /// The first thread, until it is made.
    unborn: Option<start::Unborn>,
    /// The library that the dynamic linker has open.
    library: Option<linker::Open>,
    objects: objects::Objects,
}

/// All that a thread has in the processor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Registers {
    /// q0 to q31.
    pub vectors: [u128; 32],
    /// x0 to x30.
    pub general: [usize; 31],
    /// The stack pointer.
    pub sp: usize,
    /// The program counter.
    pub pc: usize,
    /// The condition flags, as `SPSR_EL1` holds them.
    pub flags: usize,
    /// `TPIDR_EL0`.
    pub tls: usize,
    /// `FPSR`.
    pub fp_status: usize,
    /// `FPCR`.
    pub fp_control: usize,
}

impl Registers {
    /// The bits of `flags` that a process may set.
    pub const FLAGS: usize = 0xf << 28;
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Life {
    #[default]
    New,
    Started,
    /// It will never run again, and the Guardian has still to read its list of locks.
    Stopped,
    Retired,
}

impl Life {
    fn can_run(self) -> bool {
        matches!(self, Self::New | Self::Started)
    }
}

#[derive(Default)]
pub struct Thread {
    root: usize,
    name: usize,
    registers: Registers,
    /// The system call that Linux is serving.
    call: Option<Call>,
    grants: Grants,
    /// The access for which Linux is fetching a page.
    fault: Option<Need>,
    /// Whether Linux wants the call that it is about to repeat as `restart_syscall`.
    continues: bool,
    /// The word to clear when it ends.
    id_address: usize,
    /// The head of the list of locks that Linux releases when it ends.
    robust_list: usize,
    /// The name of the thread that made it.
    parent: usize,
    life: Life,
    /// Whether others may honestly outlive it: it has called `exit`, or is a process that shares their memory.
    may_end_alone: bool,
    signals: Signals,
}

/// The thread that a core is running. It is in no space meanwhile, so nothing else can be done with it.
pub struct Running {
    pub view: View,
    thread: Box<Thread>,
}

impl<M: Machine> Guardian<M> {
    pub(crate) fn space(&mut self, root: usize) -> Result<&mut Space, Refused> {
        self.spaces.get_mut(&root).ok_or(Refused)
    }

    /// Does something with a thread that is not running.
    pub(crate) fn with_thread<T>(
        &mut self,
        root: usize,
        name: usize,
        action: impl FnOnce(&mut Self, &mut Thread) -> Result<T, Miss>,
    ) -> Result<T, Miss> {
        let mut thread = self.space(root)?.threads.remove(&name).ok_or(Refused)?;
        let result = action(self, &mut thread);
        self.space(root)?.threads.insert(name, thread);
        result
    }

    /// Ends a thread. Only this clears its id, so no other thread frees its stack while Linux can still use that.
    pub(crate) fn end_thread(&mut self, root: usize, name: usize, clears_id: bool) -> Result<(), Miss> {
        let thread = self.space(root)?.threads.get(&name).ok_or(Refused)?;
        let (id_address, parent) = (thread.id_address, thread.parent);
        if clears_id && thread.may_end_alone && id_address != 0 {
            self.write_user(root, id_address, &[0; size_of::<u32>()])?;
        }
        let threads = &mut self.space(root)?.threads;
        threads.remove(&name);
        // The parent may still be in its `clone`.
        if let Some(parent) = threads.get_mut(&parent) {
            parent.grants.revoke(id_address);
        }
        Ok(())
    }

    /// Ends a process. A thread that is running faults at once, and is then forgotten.
    pub(crate) fn end_space(&mut self, root: usize) -> Result<(), Refused> {
        self.space(root)?;
        self.discard(root, &(0..USER_END));
        self.spaces.remove(&root);
        Ok(())
    }

    /// Ends a process that cannot safely go on.
    pub(crate) fn stop(&mut self, root: usize, reason: &str) -> Refused {
        if self.end_space(root).is_ok() {
            self.machine.report(format_args!("stopped a process: {reason}"));
        }
        Refused
    }

    /// Whether a process may use this many more bytes of the heap.
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.machine.spare_memory() >= RESERVE + bytes
    }
}
