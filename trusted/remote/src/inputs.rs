//! Gathering what a system call will read, by the table of system calls, so that it can travel with the call.
//!
//! It is only a guess: the kernel asks for whatever is missing, and does all the checking.

use alloc::collections::BTreeSet;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::PAGE_SIZE;
use cloister_abi::syscalls::{self, Argument, Direction, Length, Signature};
use cloister_paging::Pages;
use cloister_platform::Registers;
use zerocopy::FromBytes;

use crate::snapshot::Snapshot;
use crate::wire::CHUNK;

/// How much of a string the kernel reads first.
const STRING: usize = 256;
const MOST_PIECES: usize = 64;

type Iovec = [usize; 2];
type MessageHeader = [usize; 7];

/// Some pages that a copy has found absent. The kernel reads such a page from its backing and leaves it absent, so a
/// constant in a library would otherwise cost a fault at every call.
#[derive(Default)]
pub struct Gaps([AtomicUsize; 32]);

impl Gaps {
    fn slot(&self, page: usize) -> &AtomicUsize {
        &self.0[page / PAGE_SIZE % self.0.len()]
    }

    /// Notes that pages have been added.
    pub fn fill(&self, range: &Range<usize>) {
        self.0.iter().filter(|gap| range.contains(&gap.load(Relaxed))).for_each(|gap| gap.store(0, Relaxed));
    }
}

fn page_of(address: usize) -> usize {
    address - address % PAGE_SIZE
}

/// Copies the inputs of the system call in `registers`, up to [`CHUNK`] bytes.
pub fn gather(pages: &dyn Pages, gaps: &Gaps, registers: &Registers) -> Snapshot {
    let mut gatherer = Gatherer { pages, gaps, snapshot: Snapshot::default() };
    let Some(call) = syscalls::lookup(registers.rax) else { return gatherer.snapshot };
    let values = registers.arguments();
    for (argument, address) in call.resolve(&values).zip(values) {
        match argument {
            Argument::Path | Argument::Text => {
                gatherer.copy(address, STRING.min(PAGE_SIZE - address % PAGE_SIZE));
            }
            Argument::Texts => gatherer.strings(address),
            Argument::Memory(direction, length, _) => {
                gatherer.memory(call, &values, address, direction != Direction::Out, length);
            }
            _ => {}
        }
    }
    gatherer.snapshot
}

struct Gatherer<'a> {
    pages: &'a dyn Pages,
    gaps: &'a Gaps,
    snapshot: Snapshot,
}

impl Gatherer<'_> {
    /// Lists of buffers are read whichever way the buffers go.
    fn memory(&mut self, call: &Signature, values: &[usize; 6], address: usize, is_input: bool, length: Length) {
        let count = |index| call.count(index, values).unwrap_or(0);
        let length = match length {
            Length::Iovecs(index) => return self.buffers(address, count(index), is_input),
            Length::Message => return self.message(address, is_input),
            _ if !is_input => return,
            Length::Fixed(length) => length,
            Length::Counted { count: index, unit, header } => count(index).saturating_mul(unit).saturating_add(header),
            Length::Bits { count: index, spare } => count(index).saturating_sub(spare.into()).div_ceil(64) * 8,
            Length::Returned { .. } | Length::Pages(_) | Length::Behind(_) | Length::Messages(_) => return,
        };
        self.copy(address, length);
    }

    /// Strings are many and lie close together, so it takes whole pages.
    fn strings(&mut self, list: usize) {
        let list = self.copy(list, PAGE_SIZE - list % PAGE_SIZE).to_vec();
        let pointers = list.chunks(size_of::<usize>()).flat_map(usize::read_from_bytes);
        let pages = pointers.take_while(|&pointer| pointer != 0).map(page_of);
        for page in BTreeSet::from_iter(pages) {
            self.copy(page, PAGE_SIZE);
        }
    }

    fn message(&mut self, address: usize, is_input: bool) {
        let header = MessageHeader::read_from_bytes(self.copy(address, size_of::<MessageHeader>()));
        let Ok([name, name_length, list, count, control, control_length, _]) = header else { return };
        if is_input {
            // The name's length is 32 bits, and then padding.
            self.copy(name, name_length & 0xffff_ffff);
            self.copy(control, control_length);
        }
        self.buffers(list, count, is_input);
    }

    fn buffers(&mut self, list: usize, count: usize, is_input: bool) {
        let list = self.copy(list, count.saturating_mul(size_of::<Iovec>()));
        if is_input {
            let list = list.to_vec();
            for [address, length] in list.chunks(size_of::<Iovec>()).flat_map(Iovec::read_from_bytes) {
                self.copy(address, length);
            }
        }
    }

    fn copy(&mut self, address: usize, length: usize) -> &[u8] {
        let (pieces, bytes) = self.snapshot.size();
        let length = length.min(CHUNK - bytes);
        // A null pointer usually means that there is no such argument, and a fault is slow.
        let page = page_of(address);
        if page == 0 || self.gaps.slot(page).load(Relaxed) == page || length == 0 || pieces == MOST_PIECES {
            return &[];
        }
        let bytes = self.snapshot.add(address, length, |buffer| self.pages.read(address, buffer));
        if bytes.is_empty() {
            self.gaps.slot(page).store(page, Relaxed);
        }
        bytes
    }
}
