use core::arch::asm;

use super::*;

/// Test case 14 of the GCM specification, in which the key, the nonce and the message are zeros.
#[test]
fn it_is_aes_256_gcm() {
    let mut message = [0; 16];
    let tag = with_vectors(|vectors| Key::new(vectors, &[0; 32]).seal(vectors, [0; 12], &[], &mut message));
    assert_eq!(u128::from_be_bytes(message), 0xcea7403d4d606b6e074ec5d3baf39d18);
    assert_eq!(tag.map(u128::from_be_bytes), Ok(0xd0d1c8a799996bf0265b98b5d48ab919));
}

#[test]
fn a_change_to_anything_is_refused_and_shows_no_plaintext() {
    with_vectors(|vectors| {
        let (key, mut sealed) = (Key::new(vectors, &[1; 32]), [9; 100]);
        let tag = key.seal(vectors, [2; 12], b"context", &mut sealed).unwrap();
        let open = |key: &Key, nonce, context: &[u8], mut message: [u8; 100], tag| {
            (key.open(vectors, nonce, context, &mut message, tag), message)
        };
        let (mut changed, refused) = (sealed, (Err(Refused), [0; 100]));
        changed[99] ^= 1;
        assert_eq!(open(&key, [2; 12], b"context", sealed, tag), (Ok(()), [9; 100]));
        assert_eq!(open(&Key::new(vectors, &[3; 32]), [2; 12], b"context", sealed, tag), refused);
        assert_eq!(open(&key, [3; 12], b"context", sealed, tag), refused);
        assert_eq!(open(&key, [2; 12], b"another", sealed, tag), refused);
        assert_eq!(open(&key, [2; 12], b"context", changed, tag), refused);
        assert_eq!(open(&key, [2; 12], b"context", sealed, [0; 16]), refused);
    });
}

/// Calls `work` with ones in the upper half of ymm9, as a program might leave it, and returns that half afterwards.
fn upper_half_after(work: extern "sysv64" fn(&Key, &mut [u8; 4096])) -> u128 {
    let (key, mut message, mut half) = (with_vectors(|vectors| Key::new(vectors, &[1; 32])), [0; 4096], 0);
    // SAFETY: the processor has AVX, the call keeps to its convention, and 16 bytes are stored in `half`.
    unsafe {
        asm!(
            "vcmptrueps ymm9, ymm9, ymm9", "call {}", "vextractf128 [r12], ymm9, 1", "vzeroupper",
            in(reg) work, in("rdi") &key, in("rsi") &mut message, in("r12") &raw mut half, clobber_abi("sysv64"),
        );
    }
    half
}

#[test]
fn the_programs_registers_survive() {
    extern "sysv64" fn saving(key: &Key, message: &mut [u8; 4096]) {
        with_vectors(|vectors| key.seal(vectors, [0; 12], &[], message)).unwrap();
    }
    extern "sysv64" fn not_saving(key: &Key, message: &mut [u8; 4096]) {
        key.seal(&Vectors::unsaved(), [0; 12], &[], message).unwrap();
    }
    if !is_x86_feature_detected!("avx2") {
        return eprintln!("skipped: the processor has no AVX2");
    }
    assert_ne!(upper_half_after(not_saving), u128::MAX);
    assert_eq!(upper_half_after(saving), u128::MAX);
}

/// Whether the stack below the caller holds the key's first half, which is also its first round key.
#[inline(never)]
fn is_on_the_stack(key: &[u8; 32]) -> bool {
    let mut stack = vec![0_u8; 2 * EXPANSION_STACK];
    // SAFETY: a test's thread has far more stack than this, and the copy fits in the vector.
    unsafe {
        asm!("mov rsi, rsp", "sub rsi, rcx", "rep movsb", inout("rdi") stack.as_mut_ptr() => _, inout("rcx") stack.len() => _, out("rsi") _);
    }
    stack.windows(16).any(|bytes| bytes == &key[..16])
}

#[test]
fn expanding_a_key_leaves_no_copy_on_the_stack() {
    static KEY: [u8; 32] = *b"a key that is easy to recognise.";
    with_vectors(|vectors| {
        let _unwiped = Key::expand(&KEY);
        assert!(is_on_the_stack(&KEY));
        let _key = Key::new(vectors, &KEY);
        assert!(!is_on_the_stack(&KEY));
    });
}
