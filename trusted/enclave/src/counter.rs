//! The time-stamp counter, for when the host makes `rdtsc` fault. With SGX2 it otherwise runs, unchecked.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_hostcall::Untrusted;

static LAST: AtomicU64 = AtomicU64::new(0);

/// A reading that follows the host's, but is later than every other that this enclave has given.
pub fn read(host: Untrusted<u64>) -> u64 {
    // A counter this high would leave no room to go on rising.
    let host = host.check(|count| (count < 1 << 63).then_some(count)).unwrap_or(0);
    let next = |last: u64| host.max(last + 1);
    next(LAST.update(Relaxed, Relaxed, next))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_never_goes_backwards() {
        let readings = [100, 100, 7, u64::MAX, 500].map(|host| read(Untrusted::new(host)));
        assert_eq!(readings, [100, 101, 102, 103, 500]);
    }
}
