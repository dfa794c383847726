//! Resource limits.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::prelude::*;

const COUNT: usize = linux::RLIM_NLIMITS as usize;
/// The most descriptors that a process may be allowed: Linux's usual `fs.nr_open`.
pub const MAX_DESCRIPTORS: u64 = 1 << 20;

/// `struct rlimit`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Limit {
    /// What is enforced.
    pub soft: u64,
    /// How far an ordinary user may raise that.
    pub hard: u64,
}

/// One process's limits. Reading a soft limit takes no lock.
pub struct Limits {
    soft: [AtomicU64; COUNT],
    /// Its lock also orders changes to `soft`.
    hard: Mutex<[u64; COUNT]>,
}

impl Limits {
    /// Limits with these soft and hard values, in Linux's order.
    pub fn new(mut values: [(u64, u64); COUNT]) -> Self {
        let descriptors = &mut values[linux::RLIMIT_NOFILE.widen()];
        *descriptors = (descriptors.0.min(MAX_DESCRIPTORS), descriptors.1.min(MAX_DESCRIPTORS));
        Self { soft: values.map(|(soft, _)| AtomicU64::new(soft)), hard: Mutex::new(values.map(|(_, hard)| hard)) }
    }

    /// A copy, for a child.
    pub fn duplicate(&self) -> Self {
        let hard = self.hard.lock();
        Self::new(core::array::from_fn(|index| (self.soft[index].load(Relaxed), hard[index])))
    }

    /// The soft limit of an `RLIMIT_*` resource. `u64::MAX` is no limit.
    pub fn soft(&self, resource: u32) -> u64 {
        self.soft.get(resource.widen()).map_or(u64::MAX, |limit| limit.load(Relaxed))
    }

    /// Returns a limit, and replaces it with `new`. Raising a hard limit takes privilege.
    pub fn swap(&self, resource: u32, new: Option<Limit>, privileged: bool) -> Result<Limit> {
        let mut hard = self.hard.lock();
        let (soft, hard) = self.soft.get(resource.widen()).zip(hard.get_mut(resource.widen())).ok_or(Errno::EINVAL)?;
        let old = Limit { soft: soft.load(Relaxed), hard: *hard };
        if let Some(new) = new {
            require(new.soft <= new.hard, Errno::EINVAL)?;
            require(resource != linux::RLIMIT_NOFILE || new.hard <= MAX_DESCRIPTORS, Errno::EPERM)?;
            require(new.hard <= old.hard || privileged, Errno::EPERM)?;
            soft.store(new.soft, Relaxed);
            *hard = new.hard;
        }
        Ok(old)
    }
}
