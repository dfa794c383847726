//! What `sem_init` leaves in a `sem_t`.
//!
//! glibc keeps the count there, so `fork` copies a semaphore in private memory. To match that, a private `sem_t` has a
//! *tally* of its posts and waits. It decides nothing, except the first value of a copy, which a child makes at first use.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use cloister_sem_client::{Handle, limit};
use libc::sem_t;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::lock::{Lock, lazily};
use crate::process::{self, PAGE};
use crate::service::client;
use crate::{INVALID, Result};

const PRIVATE: u32 = u32::from_le_bytes(*b"CLp1");
/// Files hold these, so a change to the layout needs a new digit.
const SHARED: u32 = u32::from_le_bytes(*b"CLs1");

#[repr(C)]
pub struct Unnamed {
    /// It is never below the count: a post is added before it is made, and a wait is taken off after.
    tally: AtomicU32,
    kind: AtomicU32,
    /// In a private one, [`Secrets::family`]. Without it, whoever can write shared memory could forge a tally there.
    family: AtomicU64,
    handle: AtomicU64,
    /// [`Unnamed::mark_for`] its handle, in the process that made it.
    mark: AtomicU64,
}

const _: () = assert!(size_of::<Unnamed>() == size_of::<sem_t>() && align_of::<Unnamed>() == align_of::<sem_t>());

impl Unnamed {
    pub fn initialise(&self, value: u32, may_be_shared: bool) -> Result {
        if value > limit::VALUE {
            return Err(INVALID);
        }
        // glibc needs no `sem_destroy`, so many programs leave it out.
        if let Some(old) = self.own_handle()? {
            let _ = client()?.destroy(old);
        }
        self.create(value, may_be_shared && process::is_shared(self.address()) != Some(false))
    }

    /// As in glibc, it cannot fail.
    pub fn destroy(&self) {
        let handle = self.shared_handle().or_else(|| self.own_handle().ok().flatten());
        if let Some(handle) = handle
            && let Ok(client) = client()
        {
            self.mark.store(0, Relaxed);
            let _ = client.destroy(handle);
        }
    }

    pub fn handle(&self) -> Result<Handle> {
        match self.shared_handle() {
            Some(handle) => Ok(handle),
            None => self.own_handle()?.map_or_else(|| self.adopt(), Ok),
        }
    }

    /// Adds to the tally of a private one.
    pub fn note(&self, change: i32) {
        if self.kind.load(Relaxed) == PRIVATE {
            self.tally.fetch_add(change.cast_unsigned(), Relaxed);
        }
    }

    fn shared_handle(&self) -> Option<Handle> {
        (self.kind.load(Acquire) == SHARED).then(|| Handle(self.handle.load(Relaxed)))
    }

    /// The handle, if this process put it here.
    fn own_handle(&self) -> Result<Option<Handle>> {
        let (mark, handle) = (self.mark.load(Acquire), Handle(self.handle.load(Relaxed)));
        Ok((mark == self.mark_for(handle)?).then_some(handle))
    }

    /// Gives a semaphore of its own to a copy, or to private memory that is all zeros, which glibc also takes for one.
    #[cold]
    fn adopt(&self) -> Result<Handle> {
        let _lock = Lock::take();
        if self.own_handle()?.is_none() {
            let found = (self.kind.load(Relaxed), self.family.load(Relaxed), self.tally.load(Relaxed));
            match found {
                (PRIVATE, family, tally) if family == Secrets::get()?.family => {
                    self.create(tally.min(limit::VALUE), false)?
                }
                (0, 0, 0) if process::is_shared(self.address()) == Some(false) => self.create(0, false)?,
                _ => return Err(INVALID),
            }
        }
        Ok(Handle(self.handle.load(Relaxed)))
    }

    fn create(&self, value: u32, is_shared: bool) -> Result {
        let handle = client()?.create(value, is_shared)?;
        let (kind, family, tally) = if is_shared { (SHARED, 0, 0) } else { (PRIVATE, Secrets::get()?.family, value) };
        self.tally.store(tally, Relaxed);
        self.family.store(family, Relaxed);
        self.handle.store(handle.0, Relaxed);
        self.kind.store(kind, Release);
        self.mark.store(self.mark_for(handle)?, Release);
        Ok(())
    }

    /// Differs for another handle, address or process.
    fn mark_for(&self, handle: Handle) -> Result<u64> {
        Ok(Secrets::get()?.process()? ^ self.address() as u64 ^ handle.0.rotate_left(32))
    }

    fn address(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

/// Two random numbers.
struct Secrets {
    /// Children inherit it.
    family: u64,
    /// It is in a page that every kind of `fork` clears.
    process: &'static AtomicU64,
}

impl Secrets {
    fn get() -> Result<&'static Self> {
        static SECRETS: spin::Once<Secrets> = spin::Once::new();
        lazily(&SECRETS, || {
            // SAFETY: The page is new, zeroed and never unmapped, and nothing else uses it.
            let process = unsafe {
                let access = ProtFlags::READ | ProtFlags::WRITE;
                let page = mm::mmap_anonymous(core::ptr::null_mut(), PAGE, access, MapFlags::PRIVATE)?;
                mm::madvise(page, PAGE, Advice::LinuxWipeOnFork)?;
                AtomicU64::from_ptr(page.cast())
            };
            Ok(Self { family: random()?, process })
        })
    }

    fn process(&self) -> Result<u64> {
        if self.process.load(Relaxed) == 0 {
            let _ = self.process.compare_exchange(0, random()?, Relaxed, Relaxed);
        }
        Ok(self.process.load(Relaxed))
    }
}

/// It is never zero.
fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(u64::from_ne_bytes(bytes) | 1)
}
