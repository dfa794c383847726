//! What the processor tells the operating system of a fault.

use crate::linux::Run;
use crate::{PageFault, PageFlags, vector};

/// A fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exception {
    /// Its [number](vector).
    pub vector: u8,
    /// Its error code, or zero.
    pub error_code: u32,
    /// The address of a page fault, or zero.
    pub address: u64,
}

impl Exception {
    /// #GP(0).
    pub const PROTECTION: Self = Self::plain(vector::PROTECTION);
    /// #UD.
    pub const INVALID_OPCODE: Self = Self::plain(vector::INVALID_OPCODE);

    /// One with no error code.
    pub const fn plain(vector: u8) -> Self {
        Self { vector, error_code: 0, address: 0 }
    }

    /// #PF, for an access that needed these permissions.
    pub fn page(address: u64, access: PageFlags, mut cause: PageFault) -> Self {
        cause.set(PageFault::WRITE, access.contains(PageFlags::W));
        cause.set(PageFault::FETCH, access.contains(PageFlags::X));
        Self { vector: vector::PAGE, error_code: (cause | PageFault::USER).bits(), address }
    }

    /// #PF from the EPCM.
    pub fn epcm(address: u64, access: PageFlags) -> Self {
        Self::page(address, access, PageFault::PRESENT | PageFault::SGX)
    }

    /// The permission that a page fault's access needed.
    pub fn access(&self) -> PageFlags {
        match PageFault::from_bits_retain(self.error_code) {
            cause if cause.contains(PageFault::FETCH) => PageFlags::X,
            cause if cause.contains(PageFault::WRITE) => PageFlags::W,
            _ => PageFlags::R,
        }
    }

    /// Reports it as the vDSO does, in a run and in the registers that pass.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "addresses have 64 bits, and the run has room for 16 of the code"
    )]
    pub fn describe(self, run: &mut Run, passed: &mut [usize; 5]) {
        (run.exception_vector, run.exception_error_code, run.exception_addr) =
            (self.vector.into(), self.error_code as u16, self.address);
        [passed[0], passed[1], passed[2]] = [self.vector.into(), self.error_code as usize, self.address as usize];
    }
}
