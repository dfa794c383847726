//! What the model's stand-in never does to the driver, and the parts of [`crate::Hardware`] that need no SGX.

extern crate std;

mod entries;
mod hardware;
mod requests;

use std::boxed::Box;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::vec;
use std::vec::Vec;

use cloister_abi::Errno;
use cloister_enclave_abi::Exit;
use cloister_platform::Registers;
use cloister_sgx_abi::linux::{AddPages, ModifyTypes, RemovePages, Request, RestrictPermissions};
use cloister_sgx_abi::{Leaf, PAGE_SIZE, PageFault, PageFlags, PageType, SecInfo};
use zerocopy::FromZeros;

use crate::blueprint::{Page, Part};
use crate::{Blueprint, Device, Enclave, Error, Passed, Seat};

const SIZE: usize = 1 << 20;

/// What the driver did to the device.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Deed {
    /// A request's number, and the pages that it changed.
    Request(u32, Range<usize>),
    Protect(Range<usize>, u32),
    /// A leaf, and the first two registers.
    Enter(Leaf, [usize; 2]),
}

/// How an entry ends.
#[derive(Clone, Copy)]
enum Ending {
    Exit(Exit),
    Exception(u16),
    /// A page fault at an address, with its cause.
    PageFault(u64, PageFault),
    Interrupt,
    /// The leaf itself faults.
    Refusal,
}

/// A device that does as it is told.
#[derive(Default)]
struct Script {
    /// For each coming request: how many pages it gets through, and its result. Later ones succeed.
    stumbles: VecDeque<(usize, Result<(), Errno>)>,
    endings: VecDeque<Ending>,
    deeds: Vec<Deed>,
    /// The stack pointer at each entry.
    depths: Vec<usize>,
}

#[derive(Clone, Default)]
struct Actor(Arc<Mutex<Script>>);

impl Actor {
    fn script(&self) -> std::sync::MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }

    /// Builds an enclave of four pages of code and a TCS.
    fn build(&self) -> Result<Enclave, Error> {
        let part = |range: Range<usize>, page_type, flags| Part {
            contents: range.clone().step_by(PAGE_SIZE).map(|_| Page::new_zeroed()).collect(),
            range,
            info: SecInfo::new(page_type, flags),
        };
        let parts = vec![
            part(0x2_0000..0x2_1000, PageType::Tcs, PageFlags::empty()),
            part(SIZE - 0x4000..SIZE, PageType::Regular, PageFlags::RX),
        ];
        let blueprint = Blueprint { secs: Box::default(), parts, signature: Box::default(), size: SIZE, tcs: 0x2_0000 };
        // SAFETY: this device maps nothing.
        unsafe { Enclave::build(Box::new(self.clone()), &blueprint) }
    }

    fn take_deeds(&self) -> Vec<Deed> {
        std::mem::take(&mut self.script().deeds)
    }
}

impl Device for Actor {
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        let script = &mut *self.script();
        let (most, result) = script.stumbles.pop_front().unwrap_or((SIZE, Ok(())));
        // Which words hold the offset, which the length follows, and the count.
        let (offset, count) = match request {
            AddPages::NUMBER => (1, 5),
            RestrictPermissions::NUMBER | ModifyTypes::NUMBER => (0, 4),
            RemovePages::NUMBER => (0, 2),
            _ => {
                script.deeds.push(Deed::Request(request, 0..0));
                return result;
            }
        };
        // SAFETY: each of those structures is words, and ends with its count.
        let words = unsafe { std::slice::from_raw_parts_mut(argument.cast::<usize>(), count + 1) };
        assert_eq!(words[count], 0, "Linux refuses a request that holds an old count");
        assert!(request != AddPages::NUMBER || words[0].is_multiple_of(PAGE_SIZE));
        words[count] = words[offset + 1].min(most * PAGE_SIZE);
        script.deeds.push(Deed::Request(request, words[offset]..words[offset] + words[count]));
        result
    }

    unsafe fn mmap(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        // SAFETY: it maps nothing.
        unsafe { self.mprotect(range, protection) }
    }

    unsafe fn mprotect(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        self.script().deeds.push(Deed::Protect(range, protection));
        Ok(())
    }

    unsafe fn enter(&self, function: u32, passed: &mut Passed, seat: &Seat) -> Result<(), Errno> {
        // SAFETY: the seat is this thread's.
        let (script, run) = (&mut *self.script(), unsafe { &mut *seat.run.get() });
        script.deeds.push(Deed::Enter(Leaf::from_raw(function).unwrap(), [passed[0], passed[1]]));
        script.depths.push(&raw const function as usize);
        run.function = Leaf::EResume as u32;
        match script.endings.pop_front().unwrap() {
            Ending::Exit(exit) => (run.function, *passed) = (Leaf::EExit as u32, exit.encode()),
            Ending::Exception(vector) => run.exception_vector = vector,
            Ending::PageFault(address, cause) => {
                (run.exception_vector, run.exception_addr) = (14, address);
                run.exception_error_code = cause.bits().try_into().unwrap();
            }
            Ending::Interrupt => seat.interrupted.store(true, SeqCst),
            Ending::Refusal => (run.function, run.exception_vector) = (function, 14),
        }
        Ok(())
    }

    unsafe fn interrupt(&self, _: &Seat, _: &mut Registers) {}
}
