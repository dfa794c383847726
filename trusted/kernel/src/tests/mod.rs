//! Tests of the whole kernel on a mock platform. `docs/testing.md` describes them.

pub mod application;
mod executable;
mod guest;
mod mock;

mod contract;
mod domains;
mod every_lie;
mod files;
mod fuzz_calls;
mod fuzz_elf;
mod host_calls;
mod lies;
mod memory;
mod network;
mod private;
mod processes;
mod regions;
mod signals;
mod trusted;
mod volumes;

/// What every test uses.
mod prelude {
    pub use cloister_abi::linux::general::*;

    pub(super) use super::application::{Application, run};
    pub(super) use super::guest::{ANONYMOUS, Guest, READ_WRITE, sys};
    pub use crate::prelude::*;
}

/// The seeds of a random test: `count` of them, or those that `CLOISTER_FUZZ_SEEDS` gives as a count or a range.
pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let wanted = std::env::var("CLOISTER_FUZZ_SEEDS").unwrap_or(count.to_string());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    // A failed test shows what it printed, which ends with its last seed.
    (first.parse().unwrap()..end.parse().unwrap()).inspect(|seed| println!("seed {seed}"))
}

/// A number next to a power of two or its negation, where checks tend to be off by one.
fn edge(random: &mut fastrand::Rng) -> usize {
    let power = 1_usize << random.choice([0, 7, 8, 12, 15, 16, 20, 30, 31, 32, 36, 47, 62, 63]).unwrap();
    let power = if random.u8(..4) == 0 { power.wrapping_neg() } else { power };
    power.wrapping_add_signed(random.choice([-4096, -1, -1, 0, 0, 0, 1]).unwrap())
}
