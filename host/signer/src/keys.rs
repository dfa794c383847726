//! Signing keys: RSA-3072 in PEM files, which is what SGX and every HSM can use.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cloister_manifest::Signer;
use rsa::pkcs1::{DecodeRsaPrivateKey, DecodeRsaPublicKey};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, LineEnding};
use rsa::rand_core::TryCryptoRng;
use rsa::traits::PublicKeyParts;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::{Error, KeyFault, Output};

/// SGX takes no other size.
const BITS: u32 = 3072;
/// SGX takes only the first, and some HSMs only the second.
const EXPONENTS: [u32; 2] = [3, 65537];
/// The most that is read of a key file.
const MAX_FILE: usize = 16 << 10;
const BEGIN: &str = "-----BEGIN ";

/// The SHA-256 of a public key's DER form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    /// The fingerprint that `signer` gives, or that of the public key in the file that it names.
    pub fn of(signer: &Signer) -> Result<Self, Error> {
        match signer {
            Signer::File(path) => Ok(PublicKey::read(path)?.fingerprint()),
            Signer::Fingerprint(bytes) => Ok(Self(*bytes)),
        }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sha256:{}", hex::encode(self.0))
    }
}

/// A public key of the right size, with one of the exponents that are allowed.
#[derive(Clone, Debug)]
pub struct PublicKey {
    key: rsa::PublicKey,
    exponent: u32,
    der: Vec<u8>,
}

impl PublicKey {
    /// Reads the PEM file at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        match Key::read(path)? {
            Key::Public(key) => Ok(key),
            Key::Private(_) => Err(Error::Key { path: path.into(), fault: KeyFault::Private }),
        }
    }

    /// What names it.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(Sha256::digest(&self.der).into())
    }

    /// The size of its modulus.
    pub fn bits(&self) -> u32 {
        self.key.n().bit_width()
    }

    /// Its public exponent.
    pub fn exponent(&self) -> u32 {
        self.exponent
    }

    fn new(key: rsa::PublicKey) -> Result<Self, KeyFault> {
        let bits = key.n().bit_width();
        let exponent = EXPONENTS.into_iter().find(|&exponent| *key.e() == rsa::BoxedUint::from(exponent));
        let exponent = exponent.filter(|_| bits == BITS).ok_or(KeyFault::Unsuitable(bits))?;
        let der = key.to_public_key_der().map_err(|_| KeyFault::NotRsa)?.into_vec();
        Ok(Self { key, exponent, der })
    }

    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        Self::new(rsa::PublicKey::from_public_key_der(der).ok()?).ok()
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    pub(crate) fn rsa(&self) -> &rsa::PublicKey {
        &self.key
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        self.key.pkcs1v15_verify::<Sha256>(message, signature).is_ok()
    }
}

/// A private key. It is wiped when it is dropped.
pub struct PrivateKey {
    key: Box<rsa::PrivateKey>,
    public: PublicKey,
}

impl PrivateKey {
    /// Makes a key, and writes it to `path` and its public half to `path.pub`. It writes both or neither, and replaces nothing.
    pub fn create(path: &Path) -> Result<(PublicKey, PathBuf), Error> {
        let public_path = path.with_added_extension("pub");
        let (private_file, public_file) = (Output::fresh(path)?.private(), Output::fresh(&public_path)?);
        let key = Self::generate(&mut getrandom::SysRng)?;
        let (private_text, public_text) = key.to_pem()?;
        Output::write_both((&private_file, private_text.as_bytes()), (&public_file, public_text.as_bytes()))?;
        Ok((key.public, public_path))
    }

    /// Reads the PEM file at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        match Key::read(path)? {
            Key::Private(key) => Ok(key),
            Key::Public(_) => Err(Error::Key { path: path.into(), fault: KeyFault::Public }),
        }
    }

    /// Its public half.
    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub(crate) fn generate(random: &mut impl TryCryptoRng) -> Result<Self, rsa::Error> {
        let key = rsa::PrivateKey::new_with_exp(random, BITS as usize, EXPONENTS[0].into())?;
        Self::new(key).map_err(|_| rsa::Error::Internal)
    }

    fn new(key: rsa::PrivateKey) -> Result<Self, KeyFault> {
        Ok(Self { public: PublicKey::new(key.to_public_key())?, key: Box::new(key) })
    }

    /// The texts of the private file and the public one.
    pub(crate) fn to_pem(&self) -> Result<(Zeroizing<String>, String), rsa::Error> {
        let public = self.public.key.to_public_key_pem(LineEnding::LF).map_err(|_| rsa::Error::Internal)?;
        Ok((self.key.to_pkcs8_pem(LineEnding::LF)?, public))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.key.pkcs1v15_sign::<Sha256>(message)?)
    }
}

/// What a key file holds.
pub enum Key {
    /// A public key.
    Public(PublicKey),
    /// A private key.
    Private(PrivateKey),
}

impl Key {
    /// Reads the PEM file at `path`, which may be a pipe.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let key = read_start(path).map_err(KeyFault::from).and_then(|bytes| Self::parse(&bytes));
        key.map_err(|fault| Error::Key { path: path.into(), fault })
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, KeyFault> {
        let text = pem(bytes).ok_or(KeyFault::NotRsa)?;
        let public = |key: Option<_>| PublicKey::new(key.ok_or(KeyFault::NotRsa)?).map(Self::Public);
        let private = |key: Option<_>| PrivateKey::new(key.ok_or(KeyFault::NotRsa)?).map(Self::Private);
        match text[BEGIN.len()..].split('-').next() {
            Some("ENCRYPTED PRIVATE KEY") => Err(KeyFault::Encrypted),
            Some("RSA PRIVATE KEY") if text.contains("Proc-Type:") => Err(KeyFault::Encrypted),
            Some("RSA PRIVATE KEY") => private(rsa::PrivateKey::from_pkcs1_pem(text).ok()),
            Some("PRIVATE KEY") => private(rsa::PrivateKey::from_pkcs8_pem(text).ok()),
            Some("RSA PUBLIC KEY") => public(rsa::PublicKey::from_pkcs1_pem(text).ok()),
            _ => public(rsa::PublicKey::from_public_key_pem(text).ok()),
        }
    }
}

/// Whether `path` is a regular file that looks like a key of any kind.
pub fn is_key(path: &Path) -> bool {
    path.is_file() && read_start(path).is_ok_and(|bytes| pem(&bytes).is_some())
}

/// The PEM text in a file, without what an editor may have put around it.
fn pem(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').trim();
    text.starts_with(BEGIN).then_some(text)
}

/// The buffer never grows, which would leave a copy behind.
fn read_start(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_FILE));
    File::open(path)?.take(MAX_FILE as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
