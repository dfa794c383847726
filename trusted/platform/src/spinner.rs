//! Spinning before a sleep. Being woken costs several microseconds, and a partner on another processor often needs less.

use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// Together about 20 microseconds, which covers waking a partner that has gone to sleep.
const LOOKS: usize = 64;
const PAUSES_BETWEEN_LOOKS: usize = 8;

/// The most waits that go straight to sleep after a spin has failed.
const LONGEST_REST: u32 = 1024;

/// Remembers whether spinning pays for one kind of wait. Where it does not, as when the partner needs this very
/// processor, it is tried ever more rarely. Races only blur the counts.
#[derive(Default)]
pub struct Spinner {
    /// How many more waits do not spin.
    resting: AtomicU32,
    /// The length of the last rest, halved by each success since.
    rest: AtomicU32,
}

impl Spinner {
    /// Calls `attempt` for a short while, or not at all, until it gives a value.
    pub fn spin<T>(&self, attempt: impl FnMut() -> Option<T>) -> Option<T> {
        self.spin_for(LOOKS, attempt)
    }

    /// The same, for about as long as it takes to start and end a domain.
    pub fn spin_long<T>(&self, attempt: impl FnMut() -> Option<T>) -> Option<T> {
        self.spin_for(6 * LOOKS, attempt)
    }

    fn spin_for<T>(&self, looks: usize, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(left) = self.resting.load(Relaxed).checked_sub(1) {
            self.resting.store(left, Relaxed);
            return None;
        }
        let value = (0..looks).find_map(|_| {
            (0..PAUSES_BETWEEN_LOOKS).for_each(|_| spin_loop());
            attempt()
        });
        let rest = self.rest.load(Relaxed);
        if value.is_none() {
            self.resting.store(rest, Relaxed);
            self.rest.store((2 * rest).clamp(1, LONGEST_REST), Relaxed);
        } else if rest != 0 {
            self.rest.store(rest / 2, Relaxed);
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `waits` spin, if each spin ends with `outcome`.
    fn spins(spinner: &Spinner, waits: usize, outcome: Option<()>) -> usize {
        let spins = |_: &usize| {
            let mut looked = false;
            spinner.spin(|| {
                looked = true;
                outcome
            });
            looked
        };
        (0..waits).filter(spins).count()
    }

    #[test]
    fn spinning_stops_while_it_fails_and_comes_back_when_it_pays() {
        let spinner = Spinner::default();
        assert_eq!(spins(&spinner, 100, Some(())), 100);
        assert!((10..25).contains(&spins(&spinner, 10_000, None)));
        spins(&spinner, LONGEST_REST as usize, Some(()));
        assert_eq!(spins(&spinner, 100, Some(())), 100);
    }
}
