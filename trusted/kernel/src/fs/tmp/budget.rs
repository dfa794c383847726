//! The memory that all file systems in memory may take between them.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Timespec;
use cloister_hostcall::system::Clock;
use cloister_platform::Platform;

use crate::host::Host;
use crate::prelude::*;

/// A number of things that may be in use at once.
pub struct Quota {
    pub limit: u64,
    used: AtomicU64,
}

impl Quota {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: AtomicU64::new(0) }
    }

    pub fn free(&self) -> u64 {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    /// An empty share.
    pub fn nothing(&'static self) -> Share {
        Share { quota: self, count: 0 }
    }

    /// A share of `count` things.
    pub fn take(&'static self, count: u64) -> Result<Share> {
        let mut share = self.nothing();
        share.grow(count)?;
        Ok(share)
    }
}

/// Part of a [`Quota`], given back when it is dropped.
pub struct Share {
    quota: &'static Quota,
    count: u64,
}

impl Share {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many more things it could take now.
    pub fn room(&self) -> u64 {
        self.quota.free()
    }

    /// Takes `more`, or fails with `ENOSPC`.
    pub fn grow(&mut self, more: u64) -> Result<()> {
        if more > 0 {
            let add = |used: u64| used.checked_add(more).filter(|&total| total <= self.quota.limit);
            self.quota.used.fetch_update(Relaxed, Relaxed, add).map_err(|_| Errno::ENOSPC)?;
            self.count += more;
        }
        Ok(())
    }

    /// Gives back up to `less`.
    pub fn shrink(&mut self, less: u64) {
        let less = less.min(self.count);
        self.count -= less;
        self.quota.used.fetch_sub(less, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink(self.count);
    }
}

/// What the file systems in memory share.
pub struct Budget {
    pub(super) platform: &'static dyn Platform,
    host: Host,
    /// The pages of contents.
    pub(super) pages: Quota,
    /// The files, further names and kibibytes of extended attributes.
    pub(super) files: Quota,
}

impl Budget {
    /// A budget of `bytes`, with one file for each page as on Linux.
    pub fn new(platform: &'static dyn Platform, host: Host, bytes: u64) -> Self {
        let pages = bytes / PAGE_SIZE as u64;
        Self { platform, host, pages: Quota::new(pages), files: Quota::new(pages) }
    }

    /// The time to put on a file.
    pub(super) fn now(&self) -> Timespec {
        self.host.now(Clock::RealtimeCoarse).into()
    }
}
