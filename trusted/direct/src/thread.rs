//! Host threads that can run guest code.

use alloc::boxed::Box;

use cloister_abi::Errno;
use cloister_abi::linux::{general as linux, prctl};
use cloister_bare::image;
use cloister_cell::or_fail;
use cloister_cell::slot::{PRIVATE_SIZE, Slot};
use cloister_cell::thread::Body;
use cloister_gate::Block;
use cloister_linux::{LinuxHost, raw};
use cloister_platform::ThreadId;

/// The gate's state for the thread of a slot.
pub fn block(slot: Slot) -> &'static Block {
    const { assert!(size_of::<Block>() <= PRIVATE_SIZE) };
    // SAFETY: the place is aligned, mapped for good and set aside for this, and every field allows shared change.
    unsafe { &*slot.private().cast() }
}

/// What `thread` must do to be ready for guest code while it does `work`, which gets its block.
pub fn with_block(thread: ThreadId, work: impl FnOnce(&'static Block) + Send + 'static) -> Body {
    Box::new(move || {
        let block = block(Slot::of(thread));
        or_fail("set up a thread", trap_system_calls(block));
        LinuxHost::attach(thread);
        work(block);
        LinuxHost::detach(thread);
    })
}

fn trap_system_calls(block: &Block) -> Result<(), Errno> {
    let (code, selector) = (image::code(), block.selector());
    let [option, on] = [prctl::PR_SET_SYSCALL_USER_DISPATCH, prctl::PR_SYS_DISPATCH_ON].map(|value| value as usize);
    // SAFETY: Linux only reads the selector, which is mapped for good. System calls from our own code never trap.
    unsafe { raw::syscall(linux::__NR_prctl, [option, on, code.start, code.len(), selector as usize]) }.map(drop)
}
