//! What can be wrong with a run's volumes.

use std::io;
use std::path::PathBuf;

/// Why the volumes and the flags for them do not fit together.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    /// A volume's place in the tree cannot be had.
    #[error("cannot put {} at {}: {source}; choose another folder for it", file.display(), folder.display())]
    Place {
        /// The volume.
        file: PathBuf,
        /// Where it should go.
        folder: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// One file is two volumes.
    #[error("{} is named as a volume twice; give it one folder", .0.display())]
    Repeated(PathBuf),
    /// A flag has no volume to apply to.
    #[error("{0} is for a volume, and there is none; add --volume FILE:GUEST or leave it out")]
    NoVolume(&'static str),
    /// A flag names a folder that is no volume's.
    #[error("{0} names {folder}, and no volume is there; give a volume's folder, or / for the layer", folder = .1.display())]
    Unknown(&'static str, PathBuf),
    /// A flag that cannot be for all volumes names none.
    #[error("{0} does not say which volume it is for; end it with :GUEST, or with :/ for the layer")]
    Vague(&'static str),
    /// A flag has two values for one volume.
    #[error("{0} is given twice for one volume; end each with :GUEST to name its volume")]
    Twice(&'static str),
    /// Nothing gives a volume's key.
    #[error("{} has no key; add --key-file KEY or --key-fd NUMBER", .0.display())]
    NoKey(PathBuf),
    /// Nothing is there to seal a key.
    #[error("the key of {} is sealed, which takes an enclave; choose --platform sgx or sgx-model", .0.display())]
    NoEnclave(PathBuf),
    /// A private enclave was given a key to seal.
    #[error("{} is sealed, and only a debug enclave seals a key that the host knows; leave the key out", .0.display())]
    Import(PathBuf),
    /// A volume's key has another source besides the key server.
    #[error("the key of {} comes from the key server; leave out the flag that gives or seals it", .0.display())]
    Released(PathBuf),
    /// The file of a volume that the enclave may make cannot be made.
    #[error("cannot make {}: {source}; check its folder", file.display())]
    Create {
        /// The file.
        file: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// The file of a sealed key cannot be used.
    #[error("cannot open {}: {source}; it holds the volume's sealed key", file.display())]
    SealFile {
        /// The file.
        file: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// The manifest and the command line expect different roots.
    #[error("the manifest gives {} another root than --expect-root does; leave the flag out", .0.display())]
    OtherRoot(PathBuf),
    /// Two roots would go to one file.
    #[error("{} is the --root-file of two volumes; give each its own", .0.display())]
    SharedRootFile(PathBuf),
    /// The program could seek back to a key.
    #[error("standard input is the key's file, which the program could read again; use --key-fd 3 3< KEY")]
    KeyAsInput,
    /// The program would be able to use a key, a volume's file or a root's file.
    #[error("cannot keep {} from the program: {source}; take that away", file.display())]
    Exposed {
        /// The file.
        file: PathBuf,
        /// How.
        source: io::Error,
    },
}
