//! The part of the kernel's enclave that holds domains.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Errno;
use cloister_domain::{Arena, Domains};
use cloister_hostcall::Handle;
use cloister_hostcall::streams::{Position, Streams};
use cloister_hostcall::system::{Account, Usage};
use cloister_paging::Parts;
use cloister_platform::sync::Once;
use cloister_platform::{AddressSpace, MemoryObject, Platform, Pool, SpaceKind, ThreadBody, ThreadId};

use crate::cpu::EnclaveCpu;
use crate::host::HOST;
use crate::platform::Sgx;
use crate::{memory, remote, thread};

pub static DOMAINS: Domains = Domains::new(&KernelsEnclave);
pub static POOL: Pool = Pool::new(&HOST, SpaceKind::Domain, 64);
/// Where Cloister's own words go.
pub static LOG: Once<Handle> = Once::new();

fn parts() -> &'static Parts {
    static PARTS: Once<Parts> = Once::new();
    PARTS.call_once(|| Parts::new(&Sgx, Arc::new(memory::Local(SpaceKind::Domain)), memory::claim_for_domains()))
}

struct KernelsEnclave;

impl Arena for KernelsEnclave {
    /// It lies inside ELRANGE, so the host cannot put memory of its own in a guard.
    fn range(&self) -> Range<usize> {
        parts().bounds()
    }

    fn space(&self, base: usize) -> &dyn AddressSpace {
        parts().space(base)
    }

    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        let Some(worker) = POOL.start(thread, body) else { return Ok(()) };
        let work = move || {
            remote::set_time_aside();
            // SAFETY: this runs on that thread, and a body's processor cannot outlive the body.
            let raw = || Box::new(unsafe { EnclaveCpu::for_domains(thread::Local::of(thread)) });
            worker.work(|| parts().processor(thread, raw()), || true);
        };
        cloister_enclave::thread::start(thread, Box::new(work))
    }

    fn interrupt(&self, thread: ThreadId) {
        Sgx.interrupt(thread);
    }

    fn usage(&self, thread: ThreadId) -> Usage {
        remote::usage(Account::Thread(thread))
    }

    fn new_object(&self) -> Result<Arc<dyn MemoryObject>, Errno> {
        Sgx.new_object()
    }

    /// The program hears only EAGAIN. The host could count the slots itself, from the pages that it adds.
    fn note_full(&self, slots: usize) {
        static HAS_SAID: AtomicBool = AtomicBool::new(false);
        if let Some(&log) = LOG.get().filter(|_| !HAS_SAID.swap(true, Relaxed)) {
            let words = format!(
                "cloister: another domain cannot start, since this enclave of 2^{} bytes has room for {slots}; each takes \
                 8 GiB of addresses, so a larger `enclave.size` holds more\n",
                cloister_enclave::map().whole().len().ilog2()
            );
            let _ = HOST.write(log, Position::Stream, words.as_bytes());
        }
    }
}
