//! Pages of the monitor's that the processor or the SMMU reads.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicUsize, Ordering};

use cloister_guardian_format::PAGE;

/// The low bits of an entry that points to a table.
const TABLE: usize = 3;

/// 512 words. The monitor's addresses are physical.
#[repr(C, align(4096))]
pub struct Table([AtomicUsize; PAGE / size_of::<usize>()]);

impl Table {
    /// A page of zeros that lasts for ever.
    pub fn new() -> &'static Self {
        Box::leak(Box::new(Self([const { AtomicUsize::new(0) }; _])))
    }

    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// Sets a word. The index wraps.
    pub fn set(&self, index: usize, word: usize) {
        self.0[index % self.0.len()].store(word, Ordering::Release);
    }

    /// Points an entry to a new table.
    pub fn branch(&self, index: usize) -> &'static Self {
        let table = Self::new();
        self.set(index, table.address() | TABLE);
        table
    }
}
