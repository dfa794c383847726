//! Loads an enclave into an application, calls it and serves its OCALLs, without trusting it. See `docs/embedding.md`.
//!
//! An application calls the code that `cloister edl` writes, which wraps a [`Capsule`]. That does the marshalling, and
//! leaves running the enclave to one of the ways of confining it. Each of those ends in a `machine::Machine`, in this
//! process or another.

mod blueprint;
mod c;
mod capsule;
mod error;
mod local;
mod machine;
mod memory;
mod options;
mod process;

pub use blueprint::measure;
pub use capsule::Capsule;
pub use cloister_capsule_abi as abi;
pub use error::{Error, Rule};
pub use options::{Confinement, Options, Platform};
#[doc(hidden)]
pub use process::cell::main as cell_main;
