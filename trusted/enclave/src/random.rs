//! Random bytes that the host cannot see or choose.

use core::arch::x86_64::_rdrand64_step;

use crate::fail;

/// After this many failures in a row, Intel says that the generator is broken.
const TRIES: usize = 10;

/// Fills `buffer` from the processor's generator, with bytes that are fit for keys.
pub fn random(buffer: &mut [u8]) {
    for chunk in buffer.chunks_mut(size_of::<u64>()) {
        let mut word = 0;
        // SAFETY: every processor with SGX has RDRAND.
        if !(0..TRIES).any(|_| unsafe { _rdrand64_step(&mut word) } == 1) {
            fail(format_args!("the processor gives no random numbers"));
        }
        chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
    }
}
