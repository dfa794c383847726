//! Where things lie in an enclave.
//!
//! ```text
//! | free for the image's own use | heap → | threads | measured bytes | parameters | image |
//! 0                            7/8                                                     size
//! ```

use core::ops::Range;

use cloister_sgx_abi::{PAGE_SIZE, Tcs};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::MAX_THREADS;

/// Offsets in one thread's slot, which is aligned to its size. The gaps are guards.
pub mod slot {
    use core::ops::Range;

    /// The stack. Its pages are accepted as it grows.
    pub const STACK: Range<usize> = 0x1_0000..0x7_0000;
    /// The part of the stack that a thread starts with.
    pub const FIRST_STACK: Range<usize> = STACK.end - 0x8000..STACK.end;
    /// The stack of an [`Entry::Event`](crate::Entry::Event).
    pub const EVENT_STACK: Range<usize> = 0x7_1000..0x7_4000;
    /// The state save area: one frame for the thread, and one for an event that is interrupted.
    pub const FRAMES: Range<usize> = EVENT_STACK.end..EVENT_STACK.end + 0x2000;
    /// The page that the runtime keeps the thread's state in. It starts as zeros.
    pub const BLOCK: usize = FRAMES.end;
    /// The thread control structure.
    pub const TCS: usize = BLOCK + 0x1000;
    /// The plain pages between the stack and the TCS.
    pub const STATE: Range<usize> = EVENT_STACK.start..TCS;
    /// The [inspector](cloister_inspector)'s code. Only the first slot can have it, and the two that follow.
    pub const INSPECTOR_CODE: usize = TCS + 0x2000;
    /// Its state save area.
    pub const INSPECTOR_FRAMES: Range<usize> = INSPECTOR_CODE + 0x1000..INSPECTOR_TCS;
    /// Its thread control structure.
    pub const INSPECTOR_TCS: usize = INSPECTOR_CODE + 0x1000 * (1 + cloister_inspector::FRAMES as usize);
    /// The size of a slot.
    pub const SIZE: usize = 0x8_0000;
}

/// The start of the page before the image. It is measured, so the enclave can believe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Parameters {
    /// The size of the enclave's range.
    pub size: usize,
    /// The offset of the image.
    pub image: usize,
    /// The offset of the image's entry point.
    pub entry: usize,
    /// How many measured bytes there are.
    pub measured: usize,
}

/// The parts of an enclave at some base.
#[derive(Clone, Copy, Debug)]
pub struct Map {
    /// Where the enclave starts. With zero, every address here is an offset.
    pub base: usize,
    /// What the rest follows from.
    pub parameters: Parameters,
}

impl Map {
    /// ELRANGE.
    pub fn whole(&self) -> Range<usize> {
        self.base..self.base + self.parameters.size
    }

    /// The part that the runtime never touches.
    pub fn free(&self) -> Range<usize> {
        self.base..self.heap().start
    }

    /// Room for the heap.
    pub fn heap(&self) -> Range<usize> {
        self.top(8)..self.top(32)
    }

    /// How many threads there is room for.
    pub fn threads(&self) -> usize {
        (self.parameters.size / 64 / slot::SIZE).min(MAX_THREADS)
    }

    /// Where the slot of a thread starts.
    pub fn slot(&self, thread: usize) -> usize {
        self.heap().end + thread * slot::SIZE
    }

    /// The thread control structure of a thread, as it is before its first entry.
    pub fn tcs(&self, thread: usize) -> Tcs {
        let offset = |part: usize| (self.slot(thread) + part - self.base) as u64;
        Tcs {
            ossa: offset(slot::FRAMES.start),
            nssa: 2,
            oentry: self.parameters.entry as u64,
            ofs_base: offset(slot::BLOCK),
            ogs_base: offset(slot::BLOCK),
            fs_limit: u32::MAX,
            gs_limit: u32::MAX,
            ..Tcs::default()
        }
    }

    /// The measured bytes.
    pub fn measured(&self) -> Range<usize> {
        let Parameters { image, measured, .. } = self.parameters;
        let start = self.base + image - PAGE_SIZE - measured.next_multiple_of(PAGE_SIZE);
        start..start + measured
    }

    /// Where the last such fraction of the enclave starts.
    fn top(&self, fraction: usize) -> usize {
        self.whole().end - self.parameters.size / fraction
    }
}
