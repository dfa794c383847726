//! What this crate needs of the platform.

use alloc::sync::Arc;
use core::ops::Range;

use cloister_abi::Errno;
use cloister_platform::{Fault, Protection, ThreadBody, ThreadId};

/// The guest's pages in one enclave, and its threads. It keeps no record of them: the caller does.
///
/// Any kernel thread may call it, several at once, and under any lock. So a method must not wait for guest code or
/// for the kernel. Once it returns, neither guest code nor a later call can find the old state. If the host does not
/// play its part, the application stops.
///
/// Ranges are whole pages, and may be long. A protection that allows anything allows reading.
pub trait Pages: Send + Sync {
    /// Adds absent pages that hold `bytes`, which are as long as the range, or else zeros. No thread sees a page before
    /// it has its bytes and its protection.
    fn add(&self, range: Range<usize>, protection: Protection, bytes: Option<&[u8]>);

    /// Removes present pages.
    fn remove(&self, ranges: &[Range<usize>]);

    /// Changes the protection of present pages, all of which have `from`.
    fn protect(&self, range: Range<usize>, from: Protection, to: Protection);

    /// Ends writing to present pages, all of which have `from`, and then copies them to `buffer`. They stay if `keep`,
    /// and are otherwise removed. Override it only to send it as one message.
    fn recall(&self, start: usize, from: Protection, keep: bool, buffer: &mut [u8]) {
        let range = start..start + buffer.len();
        self.protect(range.clone(), from, from - Protection::WRITE);
        self.read_present(start, buffer);
        if !keep {
            self.remove(&[range]);
        }
    }

    /// Copies from any guest address, and returns how many bytes came before the first fault.
    fn read(&self, address: usize, buffer: &mut [u8]) -> usize;

    /// Copies from pages that stay readable meanwhile. Only the host can make those fault, so it tries again.
    fn read_present(&self, address: usize, buffer: &mut [u8]) {
        let mut done = 0;
        while done < buffer.len() {
            done += self.read(address + done, &mut buffer[done..]);
        }
    }

    /// Copies to any guest address, and returns how many bytes came before the first fault.
    fn write(&self, address: usize, bytes: &[u8]) -> usize;

    /// The same, for pages that were present, writable and private a moment ago. If the enclave has one thread, the
    /// copy may be put off until that runs, or until the next call.
    fn write_private(&self, address: usize, bytes: &[u8]) -> usize {
        self.write(address, bytes)
    }

    /// Reads an aligned word in one step.
    fn load(&self, address: usize) -> Result<u32, Fault>;

    /// Replaces an aligned word in one step if it holds `expected`. Returns what it held.
    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault>;

    /// Starts a kernel thread whose processor runs guest code in this enclave. That processor reports a page fault
    /// with its vector, its whole address and its error code; the signal and its code are not looked at.
    ///
    /// The enclave must outlive the processor, until [`Pages::end`].
    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno>;

    /// The last call, made once no thread is left or the first could not start. `present` lists the pages that remain,
    /// for an enclave that lives on.
    fn end(&self, present: &[Range<usize>]);
}

/// What all of an application's address spaces have in common.
pub trait Machine: Sync {
    /// The addresses at which an enclave may be given pages.
    fn bounds(&self) -> Range<usize>;

    /// How many bytes of memory the machine could ever supply.
    fn capacity(&self) -> u64;

    /// An enclave with no guest pages and no guest threads. The first is the kernel's own.
    fn new_enclave(&self) -> Result<Arc<dyn Pages>, Errno>;

    /// Does what [`Platform::interrupt`](cloister_platform::Platform::interrupt) does.
    fn interrupt(&self, thread: ThreadId);

    /// Sleeps for `count` times 50 microseconds. It is not a park, and must not use up a wake-up that is meant for one.
    fn nap(&self, count: u32);

    /// Hears that a fork copied this many bytes out of its parent.
    fn count_fork(&self, bytes: usize);
}
