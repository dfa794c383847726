//! Times, as programs store them.

use core::time::Duration;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Errno;

/// `struct timespec`. Its fields may be out of range.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable, Serialize, Deserialize,
)]
#[repr(C)]
pub struct Timespec {
    /// Whole seconds.
    pub seconds: i64,
    /// Nanoseconds past them.
    pub nanoseconds: i64,
}

/// `struct timeval`. Its fields may be out of range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Timeval {
    /// Whole seconds.
    pub seconds: i64,
    /// Microseconds past them.
    pub microseconds: i64,
}

impl Timespec {
    /// The length of time, or `EINVAL` if it is negative or malformed.
    pub fn to_duration(self) -> Result<Duration, Errno> {
        match (u64::try_from(self.seconds), u32::try_from(self.nanoseconds)) {
            (Ok(seconds), Ok(nanoseconds @ ..1_000_000_000)) => Ok(Duration::new(seconds, nanoseconds)),
            _ => Err(Errno::EINVAL),
        }
    }
}

impl Timeval {
    /// The length of time, or `EINVAL` if it is negative or malformed.
    pub fn to_duration(self) -> Result<Duration, Errno> {
        Timespec { seconds: self.seconds, nanoseconds: self.microseconds.saturating_mul(1000) }.to_duration()
    }
}

impl From<Duration> for Timespec {
    fn from(time: Duration) -> Self {
        Self { seconds: time.as_secs().try_into().unwrap_or(i64::MAX), nanoseconds: time.subsec_nanos().into() }
    }
}

impl From<Duration> for Timeval {
    fn from(time: Duration) -> Self {
        Self { seconds: Timespec::from(time).seconds, microseconds: time.subsec_micros().into() }
    }
}
