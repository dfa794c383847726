//! What a user can choose about the model, and what it counts.

use core::num::NonZeroU8;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

/// The machine to play.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug, Default, TryFromBytes, IntoBytes, Immutable)]
pub struct Settings {
    /// Stands for the processor's fuses: every key depends on it.
    pub secret: [u8; 32],
    /// What each transition takes, on top of the model's own time.
    pub costs: Costs,
    /// Which instructions are looked at before they run.
    pub stepping: Stepping,
    /// Whether `rdtsc` and `rdtscp` are illegal in an enclave, as they are on the first processors with SGX.
    pub forbids_rdtsc: bool,
    /// The microseconds between timer interrupts, or zero for none. Each is an asynchronous exit that only Linux sees.
    /// With them, Linux also loses the races that its driver has between threads.
    pub tick: u32,
    /// MaxEnclaveSize_64, if it is not that of Intel's server processors.
    pub size_limit: Option<NonZeroU8>,
}

impl Settings {
    /// An enclave must be smaller than 2 to this power.
    pub fn size_bits(&self) -> u32 {
        self.size_limit.map_or(56, |bits| bits.get().into())
    }
}

/// Nanoseconds for each kind of transition.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Costs {
    /// EENTER or ERESUME.
    pub entry: u32,
    /// EEXIT.
    pub exit: u32,
    /// An asynchronous exit.
    pub asynchronous_exit: u32,
}

/// Which instructions run one at a time, so that an illegal one faults even if the real processor allows it.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
pub enum Stepping {
    /// None.
    #[default]
    Off,
    /// Those in a page that holds the bytes of `cpuid`.
    Cpuid,
    /// All, which is thousands of times slower.
    All,
}

/// A number for each thing that is counted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes)]
pub struct Tally<T = u64> {
    /// EENTER.
    pub entries: T,
    /// EEXIT.
    pub exits: T,
    /// Exceptions and interrupts inside an enclave, with those that Linux deals with alone.
    pub asynchronous_exits: T,
    /// ERESUME.
    pub resumes: T,
    /// The leaves that stay inside an enclave.
    pub leaves: T,
    /// EAUG.
    pub added_pages: T,
}

/// Totals, which several enclaves can share if they lie in shared memory. All zeros is a valid value.
pub type Counters = Tally<AtomicU64>;

impl<T> Tally<T> {
    /// Each number with its name, in the order in which they are stored.
    pub fn named(&self) -> [(&'static str, &T); 6] {
        [
            ("entries", &self.entries),
            ("exits", &self.exits),
            ("asynchronous_exits", &self.asynchronous_exits),
            ("resumes", &self.resumes),
            ("leaves", &self.leaves),
            ("added_pages", &self.added_pages),
        ]
    }
}

impl Counters {
    pub(crate) fn add(&self, tally: &Tally) {
        for ((_, total), (_, &count)) in self.named().into_iter().zip(tally.named()) {
            if count != 0 {
                total.fetch_add(count, Relaxed);
            }
        }
    }
}

impl Costs {
    /// The nanoseconds that these transitions take.
    pub(crate) fn of(self, tally: &Tally) -> u64 {
        (tally.entries + tally.resumes) * u64::from(self.entry)
            + tally.exits * u64::from(self.exit)
            + tally.asynchronous_exits * u64::from(self.asynchronous_exit)
    }
}
