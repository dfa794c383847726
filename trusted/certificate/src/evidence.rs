//! Interoperable RA-TLS, as the Confidential Computing Consortium defines it: a quote that vouches for a certificate's key.

use alloc::string::String;
use alloc::vec::Vec;

use sha2::{Digest, Sha256};

use crate::{Key, extension, host_names, issue};

/// 2.23.133.5.4.9, which is TCG's conceptual message wrapper.
pub const EXTENSION: &[u8] = b"\x67\x81\x05\x05\x04\x09";

/// In CBOR: the tag 60000 and an array of two, which are the quote and the claims.
const EVIDENCE: &[u8] = b"\xd9\xea\x60\x82";
/// A map of one claim.
const CLAIMS: &[u8] = b"\xa1\x6bpubkey-hash";
/// An array of two: the number of SHA-256, and then a hash.
const HASH_ENTRY: &[u8] = b"\x82\x01";

/// A self-signed certificate for `key` and these host `names`. `quote` gets one for the data that it is given.
pub fn certify<E>(
    key: &Key,
    names: &[String],
    quote: impl FnOnce(&[u8; 64]) -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    let claims = [CLAIMS, &byte_string(&[HASH_ENTRY, &byte_string(&Sha256::digest(key.public()))].concat())].concat();
    let mut data = [0; 64];
    data[..32].copy_from_slice(&Sha256::digest(&claims));
    let evidence = [EVIDENCE, &byte_string(&quote(&data)?), &byte_string(&claims)].concat();
    let own = ("Cloister enclave", key);
    Ok(issue(own, own, &[host_names(names), extension(EXTENSION, &evidence)]))
}

fn byte_string(bytes: &[u8]) -> Vec<u8> {
    let head: &[u8] = match (bytes.len() as u64).to_be_bytes() {
        [0, 0, 0, 0, 0, 0, 0, low @ ..24] => &[0x40 | low],
        [0, 0, 0, 0, 0, 0, 0, low] => &[0x58, low],
        [0, 0, 0, 0, 0, 0, high, low] => &[0x59, high, low],
        [a, b, c, d, e, f, g, h] => &[0x5b, a, b, c, d, e, f, g, h],
    };
    [head, bytes].concat()
}
