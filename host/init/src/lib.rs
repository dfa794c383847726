//! Writes manifests, from a recorded run or from Gramine's.
//!
//! A [`Target`] is the file, as it was before the run. [`Recording`] and [`gramine`] each work out a `Manifest` of what
//! to add to it. The text is then edited in place, so that what the user wrote stays as it is.

#![forbid(unsafe_code)]

mod document;
mod error;
mod files;
pub mod gramine;
mod network;
mod recording;
mod target;
mod variables;
mod volumes;

use cloister_manifest::text::printable;
pub use error::Error;
pub use recording::Recording;
pub use target::Target;

/// What was written, in words for the user. Nothing in it can steer a terminal.
#[derive(Debug, Default)]
pub struct Report {
    /// A line for each value that was added to a manifest that already existed.
    pub added: Vec<String>,
    /// What the user should know about the result.
    pub notes: Vec<String>,
}
