//! Guest memory, on the real runtime. The page tables and the sharing are in `cloister-paging`.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use cloister_abi::Errno;
use cloister_bare::guest::Guest;
use cloister_domain_abi::{GUARD_SIZE, SLOT_SIZE};
use cloister_enclave::pages;
use cloister_enclave_abi::Counter;
use cloister_paging::{Machine, Pages};
use cloister_platform::sync::Once;
use cloister_platform::{Fault, Platform, Protection, SpaceKind, ThreadBody, ThreadId};
use cloister_sgx_abi::PageFlags;

use crate::platform::Sgx;
use crate::{remote, statistics, thread};

/// The usual `mmap_min_addr`.
const LOWEST: usize = 0x1_0000;
const NAP: Duration = Duration::from_micros(50);

static CAPACITY: AtomicU64 = AtomicU64::new(0);
/// Who has the enclave's low addresses: an ordinary process from its first page on, unless domains came before that.
static TENANT: Once<SpaceKind> = Once::new();

/// Says how much memory the machine has.
pub fn set_capacity(bytes: u64) {
    CAPACITY.store(bytes, Relaxed);
}

pub fn nap() {
    cloister_enclave::nap(NAP);
}

impl Machine for Sgx {
    fn bounds(&self) -> Range<usize> {
        LOWEST..divide()
    }

    fn capacity(&self) -> u64 {
        CAPACITY.load(Relaxed)
    }

    fn new_enclave(&self) -> Result<Arc<dyn Pages>, Errno> {
        static HAS_RESIDENT: AtomicBool = AtomicBool::new(false);
        if HAS_RESIDENT.swap(true, Relaxed) || TENANT.is_completed() {
            return remote::new_enclave();
        }
        Ok(Arc::new(Local(SpaceKind::Ordinary)))
    }

    fn interrupt(&self, thread: ThreadId) {
        Platform::interrupt(self, thread);
    }

    fn nap(&self, count: u32) {
        cloister_enclave::nap(NAP * count);
    }

    fn count_fork(&self, bytes: usize) {
        statistics::add(Counter::Forks, 1);
        statistics::add(Counter::ForkBytes, bytes);
    }
}

fn guest() -> Range<usize> {
    LOWEST..cloister_enclave::map().free().end
}

/// Where an ordinary process's addresses end. They leave a quarter of the enclave to domains, if that can hold any.
fn divide() -> usize {
    let quarter = cloister_enclave::map().whole().len() / 4;
    guest().end - if quarter > SLOT_SIZE + 2 * GUARD_SIZE { quarter } else { 0 }
}

fn is_tenant(kind: SpaceKind) -> bool {
    *TENANT.call_once(|| kind) == kind
}

/// The addresses that domains get. If they come first they get all, and every ordinary process has its own enclave.
pub fn claim_for_domains() -> Range<usize> {
    (if is_tenant(SpaceKind::Domain) { 0 } else { divide() })..guest().end
}

/// A range that holds nothing of the runtime's. Every change to the guest's pages goes through this.
fn guest_pages(range: Range<usize>) -> Range<usize> {
    assert!(guest().start <= range.start && range.end <= guest().end, "was asked to change its own pages");
    range
}

/// The guest's bytes in this enclave.
pub fn contents() -> Guest {
    // SAFETY: the enclave starts at zero, nothing of the runtime's lies there, and it resumes a copy that faults.
    unsafe { Guest::below(guest().end) }
}

fn flags(protection: Protection) -> PageFlags {
    let pairs =
        [(Protection::READ, PageFlags::R), (Protection::WRITE, PageFlags::W), (Protection::EXECUTE, PageFlags::X)];
    pairs.into_iter().filter(|(asked, _)| protection.contains(*asked)).map(|(_, flag)| flag).collect()
}

/// The guest's pages in the calling thread's enclave, for address spaces of one kind.
pub struct Local(pub SpaceKind);

impl Pages for Local {
    fn add(&self, range: Range<usize>, protection: Protection, bytes: Option<&[u8]>) {
        assert!(self.0 == SpaceKind::Domain || is_tenant(self.0), "was asked for an ordinary page among domains");
        // SAFETY: the pages are the guest's, to which Rust holds no reference, and the page tables know them to be absent.
        unsafe {
            match (flags(protection), bytes) {
                (PageFlags::RW, None) => pages::add_data(guest_pages(range)),
                (flags, bytes) => pages::add_copy(guest_pages(range), flags, bytes.unwrap_or_default()),
            }
        }
    }

    fn remove(&self, ranges: &[Range<usize>]) {
        for range in ranges {
            // SAFETY: the pages are the guest's, and the page tables know them to be present.
            unsafe { pages::remove(guest_pages(range.clone())) };
        }
    }

    fn protect(&self, range: Range<usize>, from: Protection, to: Protection) {
        // SAFETY: as in `remove`.
        unsafe { pages::protect(guest_pages(range), flags(from), flags(to)) };
    }

    fn read(&self, address: usize, buffer: &mut [u8]) -> usize {
        contents().read(address, buffer)
    }

    fn write(&self, address: usize, bytes: &[u8]) -> usize {
        contents().write(address, bytes)
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        contents().load(address).ok_or(Fault)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        contents().compare_exchange(address, expected, new).ok_or(Fault)
    }

    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        thread::start(thread, body)
    }

    fn end(&self, present: &[Range<usize>]) {
        self.remove(present);
    }
}
