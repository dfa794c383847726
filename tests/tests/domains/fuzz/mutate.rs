//! Makes candidates by mutating code that verifies.

use std::collections::HashSet;

use cloister_verifier::{Rule, verify};
use fastrand::Rng;

const BUNDLE: usize = 32;
pub type Bundle = [u8; BUNDLE];
/// Two bundles, so that branches and the stack's drift can cross an edge.
pub type Candidate = [Bundle; 2];

const NOP: u8 = 0x90;
const PADDING: Bundle = [NOP; BUNDLE];
const PREFIXES: &[u8] = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3\x40\x41\x42\x44\x48\x49\x4c\x0f";
/// How many mutants are kept to be mutated again.
const MOST_KEPT: usize = 20_000;

pub struct Mutator {
    random: Rng,
    /// Hand-written bundles, compiled ones and mutants. All verify alone.
    pools: [Vec<Bundle>; 3],
    seen: HashSet<Candidate>,
    /// How many mutants the verifier has judged.
    pub tried: usize,
}

impl Mutator {
    pub fn new(written: &[Bundle], compiled: &[Bundle]) -> Self {
        let compiled = compiled.iter().copied().filter(|bundle| verify(bundle).is_ok()).collect();
        let pools = [written.to_vec(), compiled, written.to_vec()];
        Self { random: Rng::with_seed(1), pools, seen: HashSet::new(), tried: 0 }
    }

    /// A mutant that verifies, and has not been given before. It may be mutated again.
    pub fn verified(&mut self) -> Candidate {
        loop {
            if let (candidate, None) = self.any()
                && self.seen.insert(candidate)
            {
                candidate.into_iter().for_each(|bundle| self.keep(bundle));
                return candidate;
            }
        }
    }

    /// A mutant, and the first rule that it breaks.
    pub fn any(&mut self) -> (Candidate, Option<Rule>) {
        loop {
            let count = self.random.usize(1..=2);
            let original = [self.pick(), if count == 2 { self.pick() } else { PADDING }];
            let (mut candidate, changed) = (original, self.random.usize(..count));
            for _ in 0..self.random.u8(1..=3) {
                self.mutate(&mut candidate[changed]);
            }
            if candidate != original && !enters_gate(&candidate) {
                self.tried += 1;
                return (candidate, verify(candidate.as_flattened()).err().map(|refusal| refusal.rule));
            }
        }
    }

    fn pick(&mut self) -> Bundle {
        let pool = &self.pools[self.random.usize(..3)];
        pool[self.random.usize(..pool.len())]
    }

    fn keep(&mut self, bundle: Bundle) {
        let kept = &mut self.pools[2];
        match verify(&bundle) {
            _ if bundle == PADDING => {}
            Ok(()) if kept.len() < MOST_KEPT => kept.push(bundle),
            Ok(()) => kept[self.random.usize(..MOST_KEPT)] = bundle,
            Err(_) => {}
        }
    }

    fn mutate(&mut self, bundle: &mut Bundle) {
        // Padding comes last, and is not worth many changes.
        let at = self.random.usize(..BUNDLE).min(self.random.usize(..BUNDLE));
        let rest = &mut bundle[at..];
        let length = self.random.usize(1..=rest.len().min(12));
        match self.random.u8(..10) {
            0..3 => rest[0] ^= 1 << self.random.u8(..8),
            3 | 4 => rest[0] = self.random.u8(..),
            5 => {
                rest.rotate_right(1);
                rest[0] = PREFIXES[self.random.usize(..PREFIXES.len())];
            }
            6 => rest[..length].fill(NOP),
            7 => self.random.fill(&mut rest[..length.min(5)]),
            8 => rest[..length].copy_from_slice(&self.pick()[self.random.usize(..=BUNDLE - length)..][..length]),
            _ => rest[0] = rest[0].wrapping_add_signed(self.random.i8(-16..=16)),
        }
    }
}

/// Whether it may hold `jmp *%fs:16`. A system call could end the canaries, with no escape.
fn enters_gate(candidate: &Candidate) -> bool {
    let bytes = candidate.as_flattened();
    memchr::memchr_iter(0xff, bytes).any(|at| matches!(bytes[at..], [_, 0x24, _, 16, 0, 0, 0, ..]))
}
