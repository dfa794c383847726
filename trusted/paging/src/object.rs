//! Memory objects, as the kernel uses them. Its reads and writes go to the pages, and never bring the pages to it.

use alloc::sync::{Arc, Weak};
use core::ops::Range;

use cloister_abi::Errno;
use cloister_platform::sync::MutexGuard;
use cloister_platform::{Fault, MemoryObject};

use crate::Machine;
use crate::frame::{page_down, page_up, position};
use crate::ledger::{Book, Ledger, Loan};

/// Bytes that several enclaves can map.
///
/// Regions refer to its ledger and not to it, since the kernel counts the references to an object.
pub struct Object {
    pub(crate) machine: &'static dyn Machine,
    pub(crate) book: Arc<Book>,
}

impl Object {
    /// An empty object.
    pub fn new(machine: &'static dyn Machine) -> Self {
        Self { machine, book: Arc::default() }
    }

    pub(crate) fn of(machine: &'static dyn Machine, book: &Arc<Book>) -> Self {
        Self { machine, book: book.clone() }
    }

    /// Locks the ledger once every reader of `range` has had its time.
    fn lock_to_write(&self, range: Range<usize>) -> MutexGuard<'_, Ledger> {
        loop {
            let ledger = self.book.lock();
            let hold = ledger.loans_in(range.clone()).filter(|loan| !loan.writes()).find_map(Loan::live_hold).cloned();
            let Some(hold) = hold else { return ledger };
            drop(ledger);
            hold.outlast(self.machine);
        }
    }

    /// Reads as far as a mapping could, and returns the count.
    pub(crate) fn copy_in(&self, offset: usize, buffer: &mut [u8]) -> usize {
        let ledger = self.book.lock();
        let count = buffer.len().min(ledger.end().saturating_sub(offset));
        ledger.read(offset, &mut buffer[..count]);
        count
    }

    /// Writes as far as a mapping could, and returns the count.
    pub(crate) fn copy_out(&self, offset: usize, bytes: &[u8]) -> Result<usize, Errno> {
        let mut ledger = self.lock_to_write(offset..offset + bytes.len());
        let count = bytes.len().min(ledger.end().saturating_sub(offset));
        ledger.write(offset, &bytes[..count]).map(|()| count)
    }

    /// Reads an aligned word, and replaces it if it holds the first of `exchange`. `None` asks for another try.
    pub(crate) fn word(&self, offset: usize, exchange: Option<(u32, u32)>) -> Result<Option<u32>, Fault> {
        let mut bytes = [0; size_of::<u32>()];
        let mut ledger =
            if exchange.is_some() { self.lock_to_write(offset..offset + bytes.len()) } else { self.book.lock() };
        if offset >= ledger.end() {
            return Err(Fault);
        }
        if let Some(writer) = ledger.writer_of(page_down(offset)) {
            return Ok(word_in(&*writer.enclave, writer.address + (offset - writer.offset), exchange));
        }
        ledger.read(offset, &mut bytes);
        let held = u32::from_ne_bytes(bytes);
        if let Some((_, new)) = exchange.filter(|&(expected, _)| expected == held) {
            ledger.write(offset, &new.to_ne_bytes()).map_err(|_| Fault)?;
        }
        Ok(Some(held))
    }
}

/// Does what [`Object::word`] does, in an enclave.
pub fn word_in(enclave: &dyn crate::Pages, address: usize, exchange: Option<(u32, u32)>) -> Option<u32> {
    match exchange {
        Some((expected, new)) => enclave.compare_exchange(address, expected, new).ok(),
        None => enclave.load(address).ok(),
    }
}

impl MemoryObject for Object {
    fn resize(&self, length: u64) -> Result<(), Errno> {
        let (length, mut ledger) = (position(length)?, self.book.lock());
        let (old_length, old_end) = (ledger.length, ledger.end());
        if length != old_length {
            // A mapping may have stored bytes past the old length, in its last page.
            ledger.clear(length.min(old_length)..old_end)?;
            ledger.length = length;
        }
        if page_up(length) < old_end {
            let copiers = ledger.copiers.clone();
            drop(ledger);
            for space in copiers.iter().filter_map(Weak::upgrade) {
                space.table.lock().cut_off(&self.book, page_up(length));
            }
        }
        Ok(())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        (self.copy_in(position(offset)?, buffer) == buffer.len()).then_some(()).ok_or(Errno::EIO)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Errno> {
        (self.copy_out(position(offset)?, bytes)? == bytes.len()).then_some(()).ok_or(Errno::EIO)
    }

    fn discard(&self, range: Range<u64>) -> Result<(), Errno> {
        let (start, end, mut ledger) = (position(range.start)?, position(range.end)?, self.book.lock());
        // What reaches the end frees the last page too.
        let end = if end >= ledger.length { ledger.end() } else { end };
        ledger.clear(start.min(end)..end)
    }
}
