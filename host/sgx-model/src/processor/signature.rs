//! Checks a SIGSTRUCT's signature as the processor does: with no division, from the quotients that the signer supplies.

use cloister_sgx_abi::{RsaNumber, SigStruct};
use crypto_bigint::{CheckedSub, U3072, U6144};
use sha2::{Digest, Sha256};

/// What PKCS #1 v1.5 puts between the padding and a SHA-256 hash.
const HASH_PREFIX: [u8; 20] = *b"\x00\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20";

pub fn is_valid(signed: &SigStruct) -> bool {
    let [modulus, signature, q1, q2] =
        [&signed.modulus, &signed.signature, &signed.q1, &signed.q2].map(|number| U3072::from_le_slice(number));
    // `factor * signature` modulo the modulus, if the quotient is right.
    let multiply = |factor: &U3072, quotient: &U3072| {
        let product: U6144 = factor.concatenating_mul(&signature);
        let remainder = product.checked_sub(&quotient.concatenating_mul(&modulus)).into_option()?;
        (remainder < modulus.resize()).then(|| remainder.resize())
    };
    let cube = multiply(&signature, &q1).and_then(|square| multiply(&square, &q2));
    signature < modulus && cube == Some(U3072::from_be_slice(&message(signed)))
}

/// The padded hash, with its most significant byte first.
fn message(signed: &SigStruct) -> RsaNumber {
    let [header, body] = signed.signed_parts();
    let hash = Sha256::new().chain_update(header).chain_update(body).finalize();
    let mut message: RsaNumber = [0xff; _];
    let (padding, end) = message.split_at_mut(size_of::<RsaNumber>() - HASH_PREFIX.len() - hash.len());
    padding[..2].copy_from_slice(&[0, 1]);
    end[..HASH_PREFIX.len()].copy_from_slice(&HASH_PREFIX);
    end[HASH_PREFIX.len()..].copy_from_slice(&hash);
    message
}
