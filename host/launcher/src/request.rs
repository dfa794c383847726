//! What the user asked for.

use std::ffi::OsString;
use std::path::PathBuf;

use cloister_boot::{Limits, Patching};

use crate::{
    AttestationRequest, Confine, Grant, ModelRequest, NetworkRequest, Operation, Platform, Variable, VolumeRequest,
};

/// What the user asked for.
#[derive(Debug, Default)]
pub struct Request {
    /// A path, or a name to look for on `PATH`.
    pub program: OsString,
    /// What the program is told that it is called, if not `program`.
    pub name: Option<OsString>,
    /// The arguments after the program's name.
    pub arguments: Vec<OsString>,
    /// The grants, in the order given.
    pub grants: Vec<Grant>,
    /// What the program may do on the network.
    pub network: NetworkRequest,
    /// Its encrypted volumes.
    pub volumes: VolumeRequest,
    /// The variables, in the order given.
    pub variables: Vec<Variable>,
    /// A folder to be the whole file tree, in place of the host's system folders.
    pub root: Option<PathBuf>,
    /// If that is an image's, the variables that the image sets. They stand in for the host's harmless ones.
    pub image_variables: Option<Vec<Variable>>,
    /// Where the toolchain keeps the libraries that domains load. The folder need not exist.
    pub libraries: Option<PathBuf>,
    /// Where to put more folders in memory.
    pub memory_folders: Vec<PathBuf>,
    /// The folder to start in.
    pub folder: Option<PathBuf>,
    /// Who to run as: `USER[:GROUP]`.
    pub user: Option<String>,
    /// The name of the machine.
    pub hostname: Option<String>,
    /// What the application may use.
    pub limits: Limits,
    /// Whether every process must be a domain.
    pub domains_only: bool,
    /// Where the kernel's words go, in place of standard error.
    pub log_file: Option<PathBuf>,
    /// Whether to log every system call.
    pub trace: bool,
    /// Whether the journal should hold what the application uses.
    pub record: bool,
    /// When to patch system call sites.
    pub patching: Patching,
    /// What to run the kernel on.
    pub platform: Platform,
    /// How to confine its enclaves, if the command line says.
    pub confine: Option<Confine>,
    /// Where to report what its enclaves did.
    pub statistics: Option<PathBuf>,
    /// The machine to play, if the platform is the model.
    pub model: ModelRequest,
    /// Its key server and its certificate.
    pub attestation: AttestationRequest,
    /// Its log, its stop and its debug socket.
    pub operation: Operation,
}
