//! The named semaphores that the process has open. The `sem_t` of each is an entry in one table.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use cloister_abi::Errno;
use cloister_sem_client::{Creation, Handle, limit};
use libc::sem_t;

use crate::lock::Lock;
use crate::service::client;
use crate::{Failure, INVALID, Result};

/// It changes only under the lock.
#[repr(C)]
pub struct Named {
    /// Where glibc has its count and its flag. Nothing reads them.
    unused: [AtomicU64; 2],
    handle: AtomicU64,
    /// How many calls of `sem_close` it takes. With none, the entry is free.
    opens: AtomicU64,
}

const _: () = assert!(size_of::<Named>() == size_of::<sem_t>());

static TABLE: [Named; limit::SHARED] = [const { Named::free() }; _];
/// How many entries have ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);

impl Named {
    const fn free() -> Self {
        Self { unused: [const { AtomicU64::new(0) }; _], handle: AtomicU64::new(0), opens: AtomicU64::new(0) }
    }

    /// The entry at a program's pointer, if that leads into the table.
    pub fn at(semaphore: *mut sem_t) -> Option<&'static Self> {
        TABLE.get(semaphore.addr().checked_sub(TABLE.as_ptr().addr())? / size_of::<Self>())
    }

    /// As in glibc, a semaphore that is open already has the same address.
    pub fn open(name: &[u8], creation: Option<Creation>) -> Result<*mut sem_t> {
        let (client, _lock) = (client()?, Lock::take());
        let handle = client.open(name, creation)?;
        let used = &TABLE[..USED.load(Relaxed)];
        let entry = used.iter().find(|entry| entry.handle() == Ok(handle));
        let entry = entry.or_else(|| used.iter().find(|entry| entry.handle().is_err()));
        let entry = entry.or_else(|| TABLE.get(used.len()).inspect(|_| USED.store(used.len() + 1, Relaxed)));
        let entry = entry.ok_or(Failure(Errno::EMFILE))?;
        entry.handle.store(handle.0, Relaxed);
        entry.opens.fetch_add(1, Relaxed);
        Ok(core::ptr::from_ref(entry).cast_mut().cast())
    }

    pub fn close(&self) -> Result {
        let _lock = Lock::take();
        let handle = self.handle()?;
        if self.opens.fetch_sub(1, Relaxed) == 1 {
            // If the enclave does not know of it, it is closed all the same.
            let _ = client()?.close(handle);
        }
        Ok(())
    }

    pub fn handle(&self) -> Result<Handle> {
        if self.opens.load(Relaxed) == 0 { Err(INVALID) } else { Ok(Handle(self.handle.load(Relaxed))) }
    }
}
