//! A host thread that runs one of an enclave's.

use alloc::sync::Arc;
use core::arch::naked_asm;
use core::cell::RefCell;
use core::ops::{ControlFlow, Range};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::Errno;
use cloister_abi::linux::general::SIGTRAP;
use cloister_cell::fail;
use cloister_cell::signals::{self, Context, Info};
use cloister_cell::slot::Slot;
use cloister_enclave_abi::{Counter, Entry, Exit};
use cloister_linux::WAKE_SIGNAL;
use cloister_relay::Guarded;
use cloister_sgx_abi::vector;
use cloister_sgx_driver::keys::Breach;
use cloister_sgx_driver::{Error, Seat};

use crate::memory::Area;
use crate::process::Process;
use crate::rule::Rule;
use crate::{buffers, counters};

/// The parameter buffers, and where Linux puts the carrier's code, heap and stacks.
const HOST_ADDRESSES: Range<u64> = buffers::START as u64..0x7fff_ffff_f000;

/// One of an enclave's threads, as the host sees it.
pub struct Thread<'a> {
    pub process: &'a Arc<Process>,
    /// The enclave's number for it.
    pub number: usize,
    pub area: Area,
    pub seat: Seat,
    /// Its copy of a host call, if it carries those out itself.
    pub copy: RefCell<Guarded>,
}

/// Where the signal handler finds the thread whose stack, or signal stack, holds `address`.
fn noticeboard(address: usize) -> Option<&'static AtomicPtr<Thread<'static>>> {
    // SAFETY: the start of a slot's private memory is aligned, mapped for good, and used only for this.
    Slot::holding(address).map(|slot| unsafe { AtomicPtr::from_ptr(slot.private().cast()) })
}

/// Makes a signal interrupt the enclave's thread. Linux reports a breakpoint or a single step inside by `SIGTRAP`, and
/// every other exception through the vDSO.
pub fn handle_signals() -> Result<(), Errno> {
    /// Neither an asynchronous exit nor Linux turns off a guest's alignment check.
    #[unsafe(naked)]
    extern "C" fn entry(signal: u32, info: &Info, context: &mut Context) {
        naked_asm!("push 0", "popfq", "jmp {}", sym handle)
    }
    extern "C" fn handle(_: u32, _: &Info, context: &mut Context) {
        let thread = noticeboard(ptr::from_mut(context).addr()).map_or(ptr::null_mut(), |board| board.load(SeqCst));
        // SAFETY: a thread is on the board of its own slot only while `run` borrows it, and this is its handler.
        unsafe {
            if let Some(thread) = thread.as_ref() {
                thread.process.enclave.interrupt(&thread.seat, &mut context.registers);
            }
        }
    }
    signals::install(&[WAKE_SIGNAL, SIGTRAP], entry)
}

impl<'a> Thread<'a> {
    /// The calling thread, which will enter at the address `tcs`.
    pub fn new(process: &'a Arc<Process>, number: usize, tcs: usize, area: Area) -> Self {
        Self { process, number, area, seat: Seat::new(tcs), copy: RefCell::default() }
    }

    /// Enters the enclave, and serves its exits until the thread or the enclave ends.
    pub fn run(self, mut entry: Entry) {
        let post = |thread| noticeboard(ptr::from_ref(&self).addr()).map(|board| board.store(thread, SeqCst));
        post(ptr::from_ref(&self).cast_mut().cast());
        loop {
            #[cfg(debug_assertions)]
            let exit = crate::mischief::call(&self, entry);
            #[cfg(not(debug_assertions))]
            let exit = self.call(entry);
            match exit.map_or(ControlFlow::Break(()), |exit| self.serve(exit)) {
                ControlFlow::Continue(result) => {
                    entry = Entry::Return { result: result.unwrap_or_else(Errno::to_register) }
                }
                ControlFlow::Break(()) => break,
            }
        }
        post(ptr::null_mut());
    }

    /// Runs the enclave until its next exit, unless it has ended.
    pub fn call(&self, entry: Entry) -> Option<Exit> {
        let on_event = |vector| {
            counters::add(Counter::Events);
            if vector == Some(vector::PAGE) {
                // SAFETY: the seat is this thread's.
                self.judge_fault(unsafe { self.seat.faulting_page() });
            }
            #[cfg(debug_assertions)]
            let vector = crate::mischief::claim(self, vector);
            vector
        };
        // SAFETY: a `Thread` cannot be shared, and the seat is its own. Either the holder has nothing, or the enclave has
        // a key, or the user chose to trust it.
        match unsafe { self.process.enclave.call(&self.seat, entry, on_event) } {
            Ok(exit) => {
                counters::add(Counter::Exits);
                Some(exit)
            }
            Err(Error::Closed) => None,
            Err(Error::UnknownExit(number)) => Rule::Interface.broken(format_args!("made an exit numbered {number}")),
            Err(Error::Broke(breach @ (Breach::Target | Breach::Stack))) => Rule::Exit.broken(breach),
            Err(Error::Broke(breach)) => Rule::Pkru.broken(breach),
            Err(error) => {
                if let Error::Nested { address, .. } = error {
                    self.judge_fault(address);
                }
                fail(format_args!("{error}"))
            }
        }
    }

    /// Stops an enclave that has reached for the host's memory. Any other page fault is the program's own business.
    fn judge_fault(&self, page: u64) {
        if self.process.application.is_confined() && HOST_ADDRESSES.contains(&page) {
            Rule::Memory.broken(format_args!("reached for the host's page at {page:#x}"));
        }
    }
}
