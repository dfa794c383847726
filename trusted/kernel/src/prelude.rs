//! Names that nearly every module uses.

pub use alloc::boxed::Box;
pub use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
pub use alloc::string::String;
pub use alloc::sync::{Arc, Weak};
pub use alloc::vec::Vec;
pub use alloc::{format, vec};
pub use core::time::Duration;

pub use cloister_abi::linux::general as linux;
pub use cloister_abi::{Errno, Events, PAGE_SIZE};
pub use cloister_platform::Spinner;
pub use cloister_platform::sync::{Mutex, MutexGuard};
pub use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use crate::kernel::Kernel;
pub use crate::memory::UserPtr;
pub use crate::task::Task;

/// A result whose error a program can be given.
pub type Result<T, E = Errno> = core::result::Result<T, E>;

/// What a system call returns.
pub type SysResult = Result<usize>;

/// Fails with `error` unless `condition` holds.
pub fn require(condition: bool, error: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

/// A count as an `int`, or the largest one.
pub fn saturate(count: usize) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

/// Conversion between `usize` and the unsigned integers, which loses nothing on a 64-bit machine.
pub trait Widen {
    /// The same value as a `usize`.
    fn widen(self) -> usize;
}

impl Widen for u32 {
    fn widen(self) -> usize {
        self as usize
    }
}

impl Widen for u64 {
    fn widen(self) -> usize {
        usize::from_ne_bytes(self.to_ne_bytes())
    }
}
