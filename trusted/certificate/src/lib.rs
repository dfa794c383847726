//! Makes P-256 keys and X.509 certificates, with an enclave's evidence in them. It reads none.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod der;
pub mod evidence;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

use der::{BITS, OCTETS, OID, explicit, integer, sequence, value};
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use pem_rfc7468::LineEnding;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

/// 1.2.840.10045.2.1, 1.2.840.10045.3.1.7 and 1.2.840.10045.4.3.2.
const ELLIPTIC_KEY: &[u8] = b"\x2a\x86\x48\xce\x3d\x02\x01";
const P256: &[u8] = b"\x2a\x86\x48\xce\x3d\x03\x01\x07";
const ECDSA_WITH_SHA256: &[u8] = b"\x2a\x86\x48\xce\x3d\x04\x03\x02";
/// 2.5.4.3 and 2.5.29.17.
const COMMON_NAME: &[u8] = b"\x55\x04\x03";
const ALTERNATIVE_NAMES: &[u8] = b"\x55\x1d\x11";

/// An enclave does not know the date, so its certificate has the widest dates that RFC 5280 writes in these two forms.
const NOT_BEFORE: &[u8] = b"010101000000Z";
const NOT_AFTER: &[u8] = b"99991231235959Z";

/// A private key.
pub struct Key(SigningKey);

impl Key {
    /// The key that follows from a random `seed`.
    pub fn new(seed: &[u8]) -> Self {
        let mut scalar = Zeroizing::new(<[u8; 32]>::from(Sha256::digest(seed)));
        loop {
            // One in 2^32 is not below the order of the curve.
            match SigningKey::from_slice(&*scalar) {
                Ok(key) => return Self(key),
                Err(_) => *scalar = Sha256::digest(*scalar).into(),
            }
        }
    }

    /// The public point: 4, and then both coordinates.
    pub fn point(&self) -> Vec<u8> {
        self.0.verifying_key().to_sec1_point(false).as_bytes().into()
    }

    /// The public key, as a SubjectPublicKeyInfo.
    pub fn public(&self) -> Vec<u8> {
        sequence(&[&key_algorithm(), &value(BITS, &[&[0], &self.point()])])
    }

    /// The two numbers of the signature of `message`, side by side.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        let signature: Signature = self.0.sign(message);
        signature.to_bytes().into()
    }

    /// A certificate or a revocation list, from its `body`.
    pub fn endorse(&self, body: &[u8]) -> Vec<u8> {
        let signature = self.sign(body);
        let numbers = sequence(&[&integer(&signature[..32]), &integer(&signature[32..])]);
        sequence(&[body, &signature_algorithm(), &value(BITS, &[&[0], &numbers])])
    }

    /// The key as PKCS#8, in PEM.
    pub fn to_pem(&self) -> Zeroizing<String> {
        let secret = Zeroizing::new(value(OCTETS, &[&Zeroizing::new(self.0.to_bytes())[..]]));
        let point = explicit(1, &value(BITS, &[&[0], &self.point()]));
        let inner = Zeroizing::new(sequence(&[&integer(&[1]), &secret, &point]));
        let inner = Zeroizing::new(value(OCTETS, &[&inner]));
        pem("PRIVATE KEY", &Zeroizing::new(sequence(&[&integer(&[0]), &key_algorithm(), &inner]))).into()
    }
}

fn key_algorithm() -> Vec<u8> {
    sequence(&[&value(OID, &[ELLIPTIC_KEY]), &value(OID, &[P256])])
}

/// The AlgorithmIdentifier of what a [`Key`] signs.
pub fn signature_algorithm() -> Vec<u8> {
    sequence(&[&value(OID, &[ECDSA_WITH_SHA256])])
}

/// The distinguished name that has only this common name.
pub fn name(common: &str) -> Vec<u8> {
    let attribute = sequence(&[&value(OID, &[COMMON_NAME]), &value(der::UTF8, &[common.as_bytes()])]);
    sequence(&[&value(der::SET, &[&attribute])])
}

/// An extension that is not critical.
pub fn extension(oid: &[u8], contents: &[u8]) -> Vec<u8> {
    sequence(&[&value(OID, &[oid]), &value(OCTETS, &[contents])])
}

/// The extension that lists a server's DNS names and addresses.
pub fn host_names(names: &[String]) -> Vec<u8> {
    let entry = |name: &String| match name.parse() {
        Ok(IpAddr::V4(address)) => value(0x87, &[&address.octets()]),
        Ok(IpAddr::V6(address)) => value(0x87, &[&address.octets()]),
        Err(_) => value(0x82, &[name.as_bytes()]),
    };
    extension(ALTERNATIVE_NAMES, &sequence(&[&names.iter().flat_map(entry).collect::<Vec<_>>()]))
}

/// The serial number of the certificates for `key`.
pub fn serial_number(key: &Key) -> Vec<u8> {
    integer(&Sha256::digest(key.point())[..16])
}

/// A certificate. The subject and the issuer are each a common name and a key.
pub fn issue(subject: (&str, &Key), issuer: (&str, &Key), extensions: &[Vec<u8>]) -> Vec<u8> {
    issuer.1.endorse(&sequence(&[
        &explicit(0, &integer(&[2])),
        &serial_number(subject.1),
        &signature_algorithm(),
        &name(issuer.0),
        &sequence(&[&value(der::UTC_TIME, &[NOT_BEFORE]), &value(der::GENERALIZED_TIME, &[NOT_AFTER])]),
        &name(subject.0),
        &subject.1.public(),
        &explicit(3, &sequence(&[&extensions.concat()])),
    ]))
}

/// `bytes` as text, under a `label` such as `CERTIFICATE`.
#[expect(clippy::expect_used, reason = "only a label with other than plain letters fails")]
pub fn pem(label: &'static str, bytes: &[u8]) -> String {
    pem_rfc7468::encode_string(label, LineEnding::LF, bytes).expect("the label is plain")
}
