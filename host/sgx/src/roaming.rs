//! What it takes for other processes to enter an enclave.
//!
//! Linux lets any process that is given the device's descriptor map the enclave, at the address where it was built.

use alloc::vec::Vec;
use core::ffi::c_void;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_platform::Registers;

use crate::{Blueprint, Device, Passed, Seat};

impl Blueprint {
    /// The fewest mappings that reach every page which is added before EINIT, with their `PROT_*` bits.
    pub fn mappings(&self) -> Vec<(Range<usize>, u32)> {
        let runs = self.parts.chunk_by(|earlier, later| earlier.protection() == later.protection());
        runs.map(|run| (run[0].range.start..run[run.len() - 1].range.end, run[0].protection())).collect()
    }
}

/// Lets whoever builds an enclave keep the device, to enter by conventions of its own.
impl Device for &dyn Device {
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { (**self).ioctl(request, argument) }
    }

    unsafe fn mmap(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { (**self).mmap(range, protection) }
    }

    unsafe fn mprotect(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { (**self).mprotect(range, protection) }
    }

    unsafe fn enter(&self, function: u32, passed: &mut Passed, seat: &Seat) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        unsafe { (**self).enter(function, passed, seat) }
    }

    unsafe fn interrupt(&self, seat: &Seat, context: &mut Registers) {
        // SAFETY: the caller's promise.
        unsafe { (**self).interrupt(seat, context) }
    }

    fn prepare(&self, tcs: usize) -> Result<(), Errno> {
        (**self).prepare(tcs)
    }
}
