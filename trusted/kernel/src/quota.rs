//! Limits that all of an application's processes share.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::log::Log;
use crate::prelude::*;

/// A number of things that may be in use at once.
pub struct Quota {
    /// The number.
    pub limit: u64,
    used: AtomicU64,
    /// The option that set the limit, and where to name it, until the limit is first reached.
    hint: Mutex<Option<(&'static str, &'static Log)>>,
}

impl Quota {
    /// A quota that is never freed.
    pub fn new(limit: u64) -> &'static Self {
        Box::leak(Box::new(Self { limit, used: AtomicU64::new(0), hint: Mutex::new(None) }))
    }

    /// The quota that a command-line option sets. Without the option, it only counts.
    pub fn from_option(log: &'static Log, option: &'static str, limit: Option<u64>) -> &'static Self {
        let quota = Self::new(limit.unwrap_or(u64::MAX));
        *quota.hint.lock() = limit.map(|_| (option, log));
        quota
    }

    /// How many are in use.
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// How many more may be.
    pub fn free(&self) -> u64 {
        self.limit.saturating_sub(self.used())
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
    /// How many things it holds.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many more things it could take now.
    pub fn room(&self) -> u64 {
        self.quota.free()
    }

    /// The error for asking more than there is room for. The first time, it tells the user of the option.
    #[cold]
    pub fn refuse(&self) -> Errno {
        if let Some((option, log)) = self.quota.hint.lock().take() {
            log.say(format_args!("the application has reached its limit; to allow more, raise {option}"));
        }
        Errno::ENOSPC
    }

    /// Takes `more`, or fails with `ENOSPC`.
    pub fn grow(&mut self, more: u64) -> Result<()> {
        if more > 0 {
            let add = |used: u64| used.checked_add(more).filter(|&total| total <= self.quota.limit);
            self.quota.used.fetch_update(Relaxed, Relaxed, add).map_err(|_| self.refuse())?;
            self.count += more;
        }
        Ok(())
    }

    /// Another share as large.
    pub fn duplicate(&self) -> Result<Self> {
        self.quota.take(self.count)
    }

    /// Gives back all but `count`.
    pub fn shrink_to(&mut self, count: u64) {
        self.shrink(self.count.saturating_sub(count));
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
