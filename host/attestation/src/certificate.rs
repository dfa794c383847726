//! Reads the evidence in a certificate of the interoperable RA-TLS form, whoever made it.

use cloister_certificate::evidence::EXTENSION;
use minicbor::Decoder;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use crate::Evidence;

/// CBOR's tag for one of Intel's quotes.
const QUOTE_TAG: u64 = 60_000;

/// Why a certificate is not an enclave's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe them")]
pub enum Fault {
    #[error("the certificate is malformed")]
    Malformed,
    #[error("the certificate holds no evidence; have the server use /dev/tls/certificate.pem")]
    Plain,
    #[error("the certificate's evidence is not a quote with a `pubkey-hash` claim")]
    Unknown,
    #[error("the quote in the certificate vouches for another key, so it was replayed")]
    Replayed,
}

/// The first certificate in `bytes`, if they are PEM or DER and not a quote.
pub fn find(bytes: &[u8]) -> Option<CertificateDer<'static>> {
    match bytes {
        [cloister_certificate::der::SEQUENCE, ..] => Some(bytes.to_vec().into()),
        [_, 0, ..] => None,
        _ => CertificateDer::from_pem_slice(bytes).ok(),
    }
}

/// A quote, and claims that name the certificate's key. That the quote covers the claims is yet to be checked.
pub struct Attested {
    /// The quote.
    pub quote: Vec<u8>,
    claims: Vec<u8>,
}

impl Attested {
    /// Reads a certificate's DER.
    pub fn read(certificate: &[u8]) -> Result<Self, Fault> {
        let certificate = Certificate::from_der(certificate).or(Err(Fault::Malformed))?;
        let body = certificate.tbs_certificate();
        let extension = body.extensions().into_iter().flatten().find(|it| it.extn_id.as_bytes() == EXTENSION);
        let (quote, claims) = split(extension.ok_or(Fault::Plain)?.extn_value.as_bytes()).ok_or(Fault::Unknown)?;
        let key = body.subject_public_key_info().to_der().or(Err(Fault::Malformed))?;
        // IANA's numbers for the hashes of named information.
        let is_its_key = match key_hash(claims).ok_or(Fault::Unknown)? {
            (1, hash) => hash == &Sha256::digest(key)[..],
            (7, hash) => hash == &Sha384::digest(key)[..],
            (8, hash) => hash == &Sha512::digest(key)[..],
            _ => return Err(Fault::Unknown),
        };
        if is_its_key { Ok(Self { quote: quote.into(), claims: claims.into() }) } else { Err(Fault::Replayed) }
    }

    /// Fails unless the enclave that `evidence` describes, which is from this quote, vouched for the key.
    pub fn check(&self, evidence: &Evidence) -> Result<(), Fault> {
        self.is_covered_by(&evidence.report_data).then_some(()).ok_or(Fault::Replayed)
    }

    pub(crate) fn is_covered_by(&self, report_data: &[u8; 64]) -> bool {
        report_data[..32] == Sha256::digest(&self.claims)[..] && report_data[32..] == [0; 32]
    }
}

fn split(evidence: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut decoder = Decoder::new(evidence);
    let is_ours = decoder.tag().ok()?.as_u64() == QUOTE_TAG && decoder.array().ok()? == Some(2);
    Some((decoder.bytes().ok()?, decoder.bytes().ok()?)).filter(|_| is_ours)
}

/// The number of the hash, and its value. Other claims are ignored.
fn key_hash(claims: &[u8]) -> Option<(u64, &[u8])> {
    let mut decoder = Decoder::new(claims);
    let count = decoder.map().ok()??;
    let mut all = (0..count).map_while(|_| Some((decoder.str().ok()?, decoder.bytes().ok()?)));
    let mut entry = Decoder::new(all.find(|&(name, _)| name == "pubkey-hash")?.1);
    entry.array().ok()?.filter(|&length| length == 2)?;
    Some((entry.u64().ok()?, entry.bytes().ok()?))
}
