//! The mappings of the device in the host's process.

use core::ops::Range;

use cloister_abi::Errno;

use crate::processor::ensure;
use crate::table::List;

/// The usual `vm.max_map_count`.
const MOST: usize = 65530;

/// Where each stretch of addresses starts, in order, and what its mapping allows or which key it has. Neighbours differ.
pub struct Mappings<T>(List<(u64, Option<T>)>);

impl<T: Copy + PartialEq> Mappings<T> {
    pub fn new() -> Result<Self, Errno> {
        List::new(MOST).map(Self)
    }

    /// How many stretches start at or before an address.
    fn up_to(&self, address: u64) -> usize {
        self.0.partition_point(|&(start, _)| start <= address)
    }

    pub fn get(&self, address: u64) -> Option<T> {
        self.0[..self.up_to(address)].last()?.1
    }

    pub fn covers(&self, range: &Range<u64>) -> bool {
        let later = &self.0[self.up_to(range.start)..self.up_to(range.end - 1)];
        self.get(range.start).is_some() && later.iter().all(|(_, allowed)| allowed.is_some())
    }

    pub fn set(&mut self, range: Range<u64>, allowed: T) -> Result<(), Errno> {
        let (before, after) = (range.start.checked_sub(1).and_then(|last| self.get(last)), self.get(range.end));
        let replaced = self.0.partition_point(|&(start, _)| start < range.start)..self.up_to(range.end);
        let edges = [(range.end, after, after), (range.start, Some(allowed), before)];
        let edges = edges.into_iter().filter(|&(.., neighbour)| neighbour != Some(allowed));
        ensure(edges.clone().count() <= self.0.room() + replaced.len(), Errno::ENOMEM)?;
        self.0.remove(replaced.clone());
        edges.into_iter().try_for_each(|(start, allowed, _)| self.0.insert(replaced.start, (start, allowed)))
    }
}

#[cfg(test)]
mod tests {
    use cloister_sgx_abi::PageFlags;

    use super::*;

    #[test]
    fn random_changes_agree_with_an_array() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let (mut mappings, mut expected) = (Mappings::new().unwrap(), [None; 24]);
            for _ in 0..20 {
                let (start, allowed) = (random.usize(..20), PageFlags::from_bits_retain(random.u8(..3)));
                let end = start + random.usize(1..4);
                let range = start as u64..end as u64;
                assert_eq!(mappings.covers(&range), expected[start..end].iter().all(Option::is_some));
                mappings.set(range, allowed).unwrap();
                expected[start..end].fill(Some(allowed));
                assert_eq!(core::array::from_fn(|address| mappings.get(address as u64)), expected);
                assert!(mappings.0.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 != pair[1].1));
            }
        }
    }
}
