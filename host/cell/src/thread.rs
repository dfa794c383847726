//! Starting and ending host threads and processes.

use alloc::boxed::Box;
use core::arch::asm;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_linux::raw;
use cloister_platform::ThreadId;
use rustix::mm::{MprotectFlags, mprotect};

use crate::slot::Slot;
use crate::{fail, keeper, signals};

/// What a new thread does. It ends when this returns, and a process ends with its last thread.
pub type Body = Box<dyn FnOnce() + Send>;

/// What to start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A thread of the calling process.
    Thread,
    /// A copy of the keeper, which is the caller.
    Child,
    /// A copy of the calling process, which becomes another child of the keeper.
    Sibling,
}

struct Job {
    thread: ThreadId,
    kind: Kind,
    body: Body,
}

/// Starts `body` on the stack of `thread`'s slot.
pub fn start(thread: ThreadId, kind: Kind, body: Body) -> Result<(), Errno> {
    let flags = match kind {
        Kind::Thread => linux::CLONE_VM | linux::CLONE_SIGHAND | linux::CLONE_THREAD | linux::CLONE_SYSVSEM,
        Kind::Child => linux::SIGCHLD,
        Kind::Sibling => linux::SIGCHLD | linux::CLONE_PARENT,
    };
    let job = Box::into_raw(Box::new(Job { thread, kind, body }));
    // SAFETY: the slot is reserved and its stack unused. The child never comes back to this frame, and the heap is
    // shared, so even in another process it is the job's only owner.
    let started = unsafe { raw::clone(flags, Slot::of(thread).stack_top(), run, [job as usize, 0]) };
    // SAFETY: no child took the job.
    started.map(drop).inspect_err(|_| drop(unsafe { Box::from_raw(job) }))
}

/// Starts `body` in a copy of the keeper that shares nothing with it, not even descriptors, and gives its id. The keeper
/// is the caller, lives apart, and has no other thread.
pub fn start_apart(body: Body) -> Result<u32, Errno> {
    assert!(crate::is_apart() && keeper::is_caller(), "copied a process that others could be changing");
    let thread = Slot::reserve()?;
    let job = Box::into_raw(Box::new(Job { thread, kind: Kind::Child, body }));
    // SAFETY: the slot is reserved and its stack unused. The child never comes back to this frame, and has its own job.
    let started = unsafe { raw::clone_with(linux::SIGCHLD, Slot::of(thread).stack_top(), run, [job as usize, 0]) };
    // SAFETY: this is the parent's.
    drop(unsafe { Box::from_raw(job) });
    Slot::release(thread);
    started
}

/// A new thread's whole life.
extern "C" fn run(job: Box<Job>, _: usize) -> ! {
    // The box must be freed here, since this function never returns.
    let Job { thread, kind, body } = *{ job };
    let slot = Slot::of(thread);
    if let Err(error) = prepare(slot, kind) {
        fail(format_args!("cannot set up a thread: {error}; run `cloister doctor`"));
    }
    body();

    signals::block_all();
    Slot::give_back(thread);
    // SAFETY: once the flag is clear another thread may take the slot, and this one touches no memory again.
    unsafe {
        asm!(
            "mov byte ptr [{in_use}], 0",
            "syscall",
            in_use = in(reg) slot.in_use().as_ptr(),
            in("eax") linux::__NR_exit,
            in("edi") 0,
            options(noreturn, nostack),
        )
    }
}

fn prepare(slot: Slot, kind: Kind) -> Result<(), Errno> {
    // A fork inherits its parent's signal stack, which is shared memory, so this comes first.
    signals::use_stack(slot.signal_stack())?;
    if kind != Kind::Thread {
        keeper::bind_life();
    }
    // SAFETY: nothing uses the guard page. A process that has run out of mappings does without.
    let _ = unsafe { mprotect(slot.guard().start as *mut _, slot.guard().len(), MprotectFlags::empty()) };
    Ok(())
}
