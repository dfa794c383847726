//! Damaged input. The tests of `cloister guardian` have whole programs.

use cloister_guardian_format::SigningKey;
use cloister_guardian_format::envelope::Draft;

use crate::elf::Object;
use crate::{check_bytes, layout};

/// An adapted file is itself an ELF program for arm64.
const SAMPLE: &[u8] = include_bytes!("../../../tests/guardian/samples/version-1");

#[test]
fn a_program_with_damaged_headers_is_adapted_or_refused() {
    let key = SigningKey::from_bytes(&[1; 32]);
    let (mut adapted, mut refused) = (0, 0);
    for seed in 0..600 {
        let (mut bytes, mut random) = (SAMPLE.to_vec(), fastrand::Rng::with_seed(seed));
        // This puts the headers in the first segment.
        bytes[72..80].fill(0);
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(16..400)] = [0, 1, 2, 3, 0x7f, 0xff][random.usize(..6)];
        }
        let draft = || Draft::new(&[2; 32], &key.verifying_key());
        match Object::parse(bytes).and_then(|object| layout::build(&object, None, draft(), &key)) {
            Ok(file) => adapted += check_bytes(&file, &key, &key.verifying_key()).map(|()| 1).unwrap(),
            Err(_) => refused += 1,
        }
    }
    assert!(adapted > 50 && refused > 50, "{adapted} were adapted, and {refused} refused");
}
