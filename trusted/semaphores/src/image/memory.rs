//! The tables' memory.

use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, Ordering};

use cloister_semaphores::{Memory, Room, Stamped};

#[repr(C, align(16))]
struct Cell {
    value: AtomicU64,
    version: AtomicU64,
}

#[repr(C, align(64))]
pub struct Cells {
    words: [AtomicU64; Room::FULL.words()],
    cells: [Cell; Room::FULL.cells()],
}

impl Cells {
    pub const fn new() -> Self {
        // SAFETY: zeros are valid atomics.
        unsafe { core::mem::zeroed() }
    }
}

impl Memory for Cells {
    const ROOM: Room = Room::FULL;

    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.words[word].load(order)
    }

    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.words[word].store(value, order);
    }

    fn exchange(&self, word: usize, old: u64, new: u64, order: Ordering) -> bool {
        self.words[word].compare_exchange(old, new, order, Relaxed).is_ok()
    }

    fn read(&self, cell: usize) -> Stamped {
        let cell = &self.cells[cell];
        Stamped { value: cell.value.load(Acquire), version: cell.version.load(Acquire) }
    }

    fn replace(&self, cell: usize, old: Stamped, new: Stamped) -> bool {
        let (value, version): (u64, u64);
        // SAFETY: the cell is aligned to 16 bytes, and on x86-64 this is atomic with the loads of its halves. The compiler
        // keeps rbx for itself, so it is put back.
        unsafe {
            asm!(
                "xchg rbx, rsi",
                "lock cmpxchg16b [rdi]",
                "mov rbx, rsi",
                in("rdi") &raw const self.cells[cell],
                inout("rsi") new.value => _, in("rcx") new.version,
                inout("rax") old.value => value, inout("rdx") old.version => version,
                options(nostack),
            );
        }
        Stamped { value, version } == old
    }
}
