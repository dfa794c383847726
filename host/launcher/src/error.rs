//! Why an application did not run to its end.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use cloister_boot::{STATUS_FAILED, STATUS_NOT_FOUND};

use crate::confine::{Lack, Unfit};
use crate::{Mismatch, Platform, Unattestable};

/// A failure of the launcher's, worded for the user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A grant cannot be made.
    #[error("cannot grant {}: {source}; check {flag}", path.display())]
    Grant {
        /// The host's folder or file.
        path: PathBuf,
        /// The flag that asked for it.
        flag: &'static str,
        /// The fault.
        source: io::Error,
    },
    /// The manifest cannot be used.
    #[error(transparent)]
    Manifest(#[from] cloister_manifest::Error),
    /// A signed file cannot be trusted.
    #[error(transparent)]
    Signature(#[from] cloister_signer::Error),
    /// The manifest has no program.
    #[error("cannot run {}: it is a library's manifest, with no `program`; name it in an application's [[library]]", .0.display())]
    Library(PathBuf),
    /// A flag would change what was signed.
    #[error("{flag} cannot be used with {}, which is signed; leave it out, or use the unsigned manifest", path.display())]
    Widening {
        /// The flag.
        flag: &'static str,
        /// The signed file.
        path: PathBuf,
    },
    /// Arguments would change what was signed.
    #[error("{} takes no arguments; leave them out, or set `more-arguments = true` and sign it again", .0.display())]
    Arguments(PathBuf),
    /// A volume's file, its key or its root's file cannot be used.
    #[error(transparent)]
    Volume(#[from] cloister_volumes::Error),
    /// The volumes and their flags do not fit together.
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    /// The flags for attestation do not fit the application.
    #[error(transparent)]
    Attestation(#[from] Unattestable),
    /// The debug socket cannot be made.
    #[error("cannot listen at {}: {source}; check --debug-socket", path.display())]
    DebugSocket {
        /// The socket.
        path: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// A signed application does not allow debugging.
    #[error("{} is not signed for debugging; leave --debug-socket out, or set `enclave.debug = true` and sign it again", .0.display())]
    Private(PathBuf),
    /// A name that `--connect` gave has no address.
    #[error("cannot find {name}: {source}; check --connect or the manifest's `network.connect`")]
    Lookup {
        /// The name.
        name: String,
        /// The resolver's answer.
        source: io::Error,
    },
    /// No folder on `PATH` holds the program.
    #[error("{}: not found on PATH ({}); give its path, or set --env PATH=...", name.display(), path.display())]
    NotFound {
        /// The program's name.
        name: OsString,
        /// The folders that were searched.
        path: OsString,
    },
    /// `--user` names no one.
    #[error("{0}; check --user, or give a number")]
    UnknownName(#[from] cloister_manifest::UnknownName),
    /// The log file cannot be opened.
    #[error("cannot write to {}: {source}; check --log-file", path.display())]
    Log {
        /// The file.
        path: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// The statistics cannot be written.
    #[error("cannot write to {}: {source}; check --statistics", path.display())]
    Statistics {
        /// The file.
        path: PathBuf,
        /// The fault.
        source: io::Error,
    },
    /// The file of the model's secret cannot be made or read.
    #[error("{0}; that file is the model's secret, which --model-secret can replace")]
    ModelSecret(cloister_volumes::Error),
    /// There is nowhere to keep the model's secret.
    #[error("the model cannot seal a key, since it has no home folder to keep its secret in; give --model-secret FILE")]
    NoModelSecret,
    /// The application cannot be measured.
    #[error(transparent)]
    Measurement(#[from] cloister_measured::Refusal),
    /// Its enclave cannot be laid out or signed.
    #[error(transparent)]
    Enclave(#[from] cloister_builder::Error),
    /// The processor takes no enclave of this size.
    #[error(
        "the enclave has 2^{bits} bytes, and this processor takes only those below 2^{limit}; \
         sign the application with a smaller `enclave.size`"
    )]
    EnclaveSize {
        /// The logarithm of its size.
        bits: u32,
        /// MaxEnclaveSize_64.
        limit: u32,
    },
    /// The host lacks something that the platform needs.
    #[error("this machine lacks {feature} ({reason}), which the {platform} platform needs; see `cloister doctor`")]
    Unsupported {
        /// The platform.
        platform: Platform,
        /// What is missing.
        feature: &'static str,
        /// How that showed.
        reason: String,
    },
    /// The host lacks something that confinement needs.
    #[error("cannot confine the program: this machine lacks {0}; see `cloister doctor`")]
    Lacks(#[from] Lack),
    /// The user asked for a mode of confinement that does not exist.
    #[error(
        "{variable} is {choice:?}; set it to `namespace` or `broker`, or unset it; CLOISTER_CONFINE takes `process` and `keys`"
    )]
    UnknownMode {
        /// The variable.
        variable: &'static str,
        /// Its value.
        choice: OsString,
    },
    /// The enclaves cannot be confined as was asked.
    #[error(transparent)]
    Confine(#[from] Unfit),
    /// The standard stream with this name is a folder, which would lead to the rest of the host.
    #[error("standard {0} is a folder; redirect it elsewhere, and grant the folder with --ro")]
    FolderAsStream(&'static str),
    /// The kernel's own process was killed.
    #[error("the kernel's host process was killed by signal {0}, which ended the application")]
    Killed(i32),
    /// The broker's process failed or was killed.
    #[error(
        "the broker's host process was lost, which ended the application; if no one killed it, look in the system log"
    )]
    BrokerLost,
    /// The host refused a step.
    #[error("cannot {step}: {source}; check `ulimit -a` and `cloister doctor`")]
    Host {
        /// What the launcher was doing.
        step: &'static str,
        /// The host's answer.
        source: io::Error,
    },
}

impl Error {
    /// The status that the command should exit with.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotFound { .. } => STATUS_NOT_FOUND,
            Self::Grant { .. }
            | Self::Manifest(_)
            | Self::Signature(_)
            | Self::Library(_)
            | Self::Widening { .. }
            | Self::Arguments(_)
            | Self::Volume(_)
            | Self::Mismatch(_)
            | Self::Attestation(_)
            | Self::DebugSocket { .. }
            | Self::Private(_)
            | Self::UnknownName(_)
            | Self::Log { .. }
            | Self::Statistics { .. }
            | Self::ModelSecret(_)
            | Self::NoModelSecret
            | Self::Measurement(_)
            | Self::Enclave(_)
            | Self::EnclaveSize { .. }
            | Self::Lookup { .. }
            | Self::Unsupported { .. }
            | Self::Lacks(_)
            | Self::UnknownMode { .. }
            | Self::Confine(_)
            | Self::FolderAsStream(_)
            | Self::Killed(_)
            | Self::BrokerLost
            | Self::Host { .. } => STATUS_FAILED,
        }
    }
}

/// Names the step that a host error belongs to.
pub(crate) trait Step<T> {
    /// `step` completes the sentence "cannot ...".
    fn step(self, step: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: &'static str) -> Result<T, Error> {
        self.map_err(|source| Error::Host { step, source: source.into() })
    }
}
