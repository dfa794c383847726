//! Why something cannot be signed, or cannot be believed.

use std::io;
use std::path::{Path, PathBuf};

use cloister_enclave_abi::VERSION as INTERFACE;
use cloister_signed::{MAX_STATEMENT, SIGNATURE, VERSION};

use crate::Fingerprint;

/// A failure, worded for the user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The manifest cannot be used.
    #[error(transparent)]
    Manifest(#[from] cloister_manifest::Error),
    /// A key file cannot be used.
    #[error("cannot use the key {}: {fault}", path.display())]
    Key {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        fault: KeyFault,
    },
    /// A signed file cannot be believed.
    #[error("cannot trust {}: {fault}", path.display())]
    Refused {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        fault: Fault,
    },
    /// A signed file or a draft was given in place of a manifest.
    #[error("cannot sign {}: it is a signed file or a draft; give its manifest, or use --signature", .0.display())]
    NotManifest(PathBuf),
    /// Something in `files.trusted` cannot be read.
    #[error("cannot sign {path:?}: {source}; make it readable, or list only what the program needs in `files.trusted`")]
    Unreadable {
        /// The host's folder or file.
        path: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// A trusted file did not hold still.
    #[error("cannot sign {0:?}: it changed while it was read; sign again, or list it in `files.read-only`")]
    Changing(PathBuf),
    /// The application lists something in a library's folder.
    #[error("{path:?} is in the folder of the library {library:?}; take it out of the manifest, or narrow `folder`")]
    Overlap {
        /// What it lists.
        path: PathBuf,
        /// The library's name.
        library: String,
    },
    /// The statement would be too long.
    #[error("the manifest takes more than {} MiB once it is signed; list folders, not their files", MAX_STATEMENT >> 20)]
    TooLong,
    /// An outside signer's answer is of no use.
    #[error(
        "cannot attach {}: {problem}; give the {SIGNATURE} raw bytes of an RSA PKCS#1 v1.5 signature with SHA-256, \
         made over the {option} file with the key {signer}",
        path.display()
    )]
    Signature {
        /// The file that holds it.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
        /// The option that named the file to sign.
        option: &'static str,
        /// The key that should have made it.
        signer: Fingerprint,
    },
    /// A draft has an enclave, and only one signature was given.
    #[error("the draft has an enclave, which needs a signature too; add --enclave-signature")]
    NoEnclaveSignature,
    /// A draft has no enclave, and two signatures were given.
    #[error("the draft has no enclave; leave out --enclave-signature, or make the draft with --enclave-to-sign")]
    NeedlessSignature,
    /// The enclave cannot be built.
    #[error(transparent)]
    Enclave(#[from] cloister_builder::Error),
    /// A file cannot be written.
    #[error("cannot write {}: {source}; choose another path", path.display())]
    Output {
        /// The file.
        path: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// RSA failed, as it does if the host gives no random bytes.
    #[error("cannot compute with the key: {0}; try again")]
    Rsa(#[from] rsa::Error),
}

impl Error {
    /// The manifest's `key` lists `path`, which is `what`.
    pub(crate) fn listed(path: &Path, key: &'static str, what: &str) -> Self {
        let source = io::Error::other(format!("it is {what}"));
        cloister_manifest::Error::Path { path: path.into(), key, source }.into()
    }
}

/// What is wrong with a key file.
#[derive(Debug, thiserror::Error)]
pub enum KeyFault {
    /// It cannot be read.
    #[error("{0}; check its path, or make a key with `cloister key new --signing KEY`")]
    Unreadable(#[from] io::Error),
    /// It holds no key that can be read.
    #[error("it is not an RSA key in PEM form; make one with `cloister key new --signing KEY`")]
    NotRsa,
    /// It needs a pass phrase.
    #[error("it has a pass phrase; give --key <(openssl pkey -in KEY) to decrypt it on the way")]
    Encrypted,
    /// Its size or its exponent is another.
    #[error("it has {0} bits, and a key needs 3072 bits and the exponent 3 or 65537; use `cloister key new --signing`")]
    Unsuitable(u32),
    /// A public key was wanted.
    #[error("it is a private key, which should stay with the signer; give the public one, KEY.pub")]
    Private,
    /// A private key was wanted.
    #[error("it is a public key; give the private one, or use --public-key for an outside signer")]
    Public,
}

/// What is wrong with a signed file.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// It cannot be read.
    #[error("{0}; check its path")]
    Unreadable(#[from] io::Error),
    /// It is a folder, a device or a pipe.
    #[error("it is not a regular file; check its path, or save what a pipe gives to a file")]
    NotRegular,
    /// It is some other kind of file.
    #[error("it is not a signed file; make one with `cloister sign`")]
    NotSigned,
    /// Its format has another version.
    #[error("its format has version {0}, and this Cloister reads up to {VERSION}; upgrade Cloister")]
    Version(u32),
    /// It ends too soon.
    #[error("it is cut off after {0} bytes; get a whole copy")]
    CutOff(u64),
    /// It goes on past its end.
    #[error("it has {0} bytes more than were signed; get a new copy")]
    Lengthened(u64),
    /// It waits for an outside signer.
    #[error("it is a draft with no signature yet; attach one with `cloister sign DRAFT --signature FILE`")]
    Draft,
    /// The signature does not cover what it holds.
    #[error("its signature does not match, so it was changed after it was signed; get a new copy, or sign it again")]
    Edited,
    /// The heap is not the one that was signed.
    #[error("its hashes and listings were changed after it was signed; get a new copy, or sign it again")]
    Damaged,
    /// The enclave's image or signature is not the one that was signed.
    #[error("its enclave was changed after it was signed; get a new copy, or sign it again")]
    DamagedEnclave,
    /// The enclave needs another launcher.
    #[error("its enclave has interface {0}, and this Cloister has {INTERFACE}; upgrade Cloister")]
    Interface(u32),
    /// It cannot run on SGX.
    #[error("it has no enclave; sign it again without --no-enclave, and see what `cloister sign` says")]
    NoEnclave,
    /// What was signed breaks the rules of the format.
    #[error("it is malformed, though its signature is good; sign it again with `cloister sign`")]
    Malformed,
    /// What was signed is not a manifest that this code reads.
    #[error("{0}")]
    Manifest(Box<cloister_manifest::Error>),
    /// Someone else signed it.
    #[error("it has another signer: {found}, not {expected}; check the key, and where the file came from")]
    OtherSigner {
        /// Who signed it.
        found: Fingerprint,
        /// Who should have.
        expected: Fingerprint,
    },
    /// It stands where a library should.
    #[error("it is an application, not the library {0:?}; check `signed` in the manifest")]
    NotLibrary(String),
    /// It is another library.
    #[error("it is the library {found:?}, not {expected:?}; install the right one")]
    OtherName {
        /// Its name.
        found: String,
        /// The name that the application gives.
        expected: String,
    },
    /// It is an older release.
    #[error("it has security version {found}, and the lowest allowed is {lowest}; install a newer release")]
    TooOld {
        /// Its version.
        found: u32,
        /// The lowest that is taken.
        lowest: u32,
    },
    /// The library reaches out of its folder.
    #[error("it lists {path:?}, which is outside its folder {folder:?}; check `folder`, or ask its publisher")]
    Outside {
        /// What it lists.
        path: PathBuf,
        /// Its folder.
        folder: PathBuf,
    },
}

impl Fault {
    pub(crate) fn of(self, path: &Path) -> Error {
        Error::Refused { path: path.into(), fault: self }
    }
}

impl From<cloister_signed::Error> for Fault {
    fn from(error: cloister_signed::Error) -> Self {
        use cloister_signed::Error::{Changed, Damaged, Malformed, Unreadable};
        match error {
            Damaged | Changed => Self::Damaged,
            // The file's length has been checked, so a read fails when a reference points past its end.
            Malformed | Unreadable => Self::Malformed,
        }
    }
}
