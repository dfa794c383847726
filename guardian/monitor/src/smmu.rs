//! The SMMUv3. Every device gets one translation, in which the frames that Linux has opened have their own addresses.

use alloc::vec::Vec;
use core::arch::asm;

use cloister_guardian_format::PAGE;
use cloister_guardian_format::board::{LINUX, SMMU};

use crate::table::Table;

const IDR0: usize = 0;
const CR0: usize = 0x20;
const CR0_ACK: usize = 0x24;
const CR1: usize = 0x28;
const STREAM_TABLE: usize = 0x80;
const STREAM_TABLE_FORMAT: usize = 0x88;
const QUEUE: usize = 0x90;
const QUEUE_PRODUCER: usize = 0x98;
const QUEUE_CONSUMER: usize = 0x9c;

/// Stage 1, 64-bit tables, and coherent access to them.
const FEATURES: usize = 1 << 1 | 1 << 3 | 1 << 4;
/// With this feature a device can say that its addresses need no translation.
const ATS: usize = 1 << 10;
const ENABLE: usize = 1;
const ENABLE_QUEUE: usize = 1 << 3;
/// Its tables and queues are cached and shared.
const COHERENT: usize = 0b11_01_01 << 6 | 0b11_01_01;

/// One page holds the entries of the first eight devices of the first bus. Any other stream is aborted.
const STREAM_BITS: usize = 6;
const STREAM_WORDS: usize = 8;
/// The first words of a stream's entry: valid, with stage 1 only, and a context that is cached and shared.
const STREAM: [usize; 2] = [1 | 0b101 << 1, 0b11_01_01 << 2];
/// The first word of the context: 39-bit addresses, cached and shared walks, no upper half, valid, 64-bit, and aborting.
const CONTEXT: usize = 25 | 0b11_01_01 << 8 | 1 << 30 | 1 << 31 | 1 << 41 | 1 << 46;
/// A page that can be read and written: valid, for any privilege, shared and accessed.
const OPEN_PAGE: usize = 3 | 1 << 6 | 3 << 8 | 1 << 10;
const BLOCK: usize = 512 * PAGE;

const QUEUE_BITS: usize = 8;
const FORGET_CONFIGURATION: [usize; 2] = [0x04, 31];
const FORGET_TRANSLATIONS: [usize; 2] = [0x30, 0];
const SYNCHRONISE: [usize; 2] = [0x46, 0];

const _: () = assert!(LINUX.start.is_multiple_of(1 << 30) && LINUX.end - LINUX.start <= 1 << 30);

pub struct Smmu {
    /// The last level, for all of Linux's memory.
    pages: Vec<&'static Table>,
    queue: &'static Table,
    /// How many commands have been sent.
    sent: usize,
}

impl Smmu {
    /// Turns it on, with every frame closed.
    pub fn start() -> Option<Self> {
        if get(IDR0) & (FEATURES | ATS) != FEATURES {
            return None;
        }
        let (root, context, streams) = (Table::new(), Table::new(), Table::new());
        let blocks = root.branch(LINUX.start >> 30);
        let pages = (0..LINUX.len().div_ceil(BLOCK)).map(|index| blocks.branch(index)).collect();
        for (index, word) in [CONTEXT, root.address(), 0, 0xff].into_iter().enumerate() {
            context.set(index, word);
        }
        for stream in 0..1 << STREAM_BITS {
            streams.set(stream * STREAM_WORDS, STREAM[0] | context.address());
            streams.set(stream * STREAM_WORDS + 1, STREAM[1]);
        }

        let mut smmu = Self { pages, queue: Table::new(), sent: 0 };
        // The monitor's memory is below 4 GiB, so the upper halves of the addresses are zero.
        for (register, value) in [
            (CR1, COHERENT),
            (STREAM_TABLE, streams.address()),
            (STREAM_TABLE + 4, 0),
            (STREAM_TABLE_FORMAT, STREAM_BITS),
            (QUEUE, smmu.queue.address() | QUEUE_BITS),
            (QUEUE + 4, 0),
            (QUEUE_PRODUCER, 0),
            (QUEUE_CONSUMER, 0),
        ] {
            put(register, value);
        }
        enable(ENABLE_QUEUE);
        smmu.perform(FORGET_CONFIGURATION);
        smmu.perform(FORGET_TRANSLATIONS);
        enable(ENABLE_QUEUE | ENABLE);
        Some(smmu)
    }

    /// Opens or closes one of Linux's frames. Once this has closed it, no device is using it.
    pub fn set(&mut self, frame: usize, open: bool) {
        self.pages[(frame - LINUX.start) / BLOCK].set(frame / PAGE, if open { frame | OPEN_PAGE } else { 0 });
        if open { finish_writes() } else { self.perform(FORGET_TRANSLATIONS) }
    }

    fn perform(&mut self, command: [usize; 2]) {
        for [first, second] in [command, SYNCHRONISE] {
            self.queue.set(2 * self.sent, first);
            self.queue.set(2 * self.sent + 1, second);
            self.sent += 1;
        }
        // A position has one more bit, which flips at each lap.
        let position = |count: usize| count % (2 << QUEUE_BITS);
        put(QUEUE_PRODUCER, position(self.sent));
        while position(get(QUEUE_CONSUMER)) != position(self.sent) {}
    }
}

fn enable(parts: usize) {
    put(CR0, parts);
    while get(CR0_ACK) != parts {}
}

fn get(register: usize) -> usize {
    // SAFETY: it is one of the SMMU's registers, which the monitor maps as a device.
    unsafe { ((SMMU + register) as *const u32).read_volatile() as usize }
}

#[expect(clippy::cast_possible_truncation, reason = "every value here has 32 bits")]
fn put(register: usize, value: usize) {
    finish_writes();
    // SAFETY: as for `get`. The SMMU only reads the tables that it is given, and they last for ever.
    unsafe { ((SMMU + register) as *mut u32).write_volatile(value as u32) }
}

fn finish_writes() {
    // SAFETY: a barrier changes nothing.
    unsafe { asm!("dsb sy", options(nostack)) }
}
