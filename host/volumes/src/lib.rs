//! Volumes as files on the host: their keys, copying in and out, and mounting.

#![deny(unsafe_code)]

mod error;
mod file;
mod get;
mod host;
mod keys;
mod mount;
mod paths;
mod put;
mod roots;
mod walk;

use std::path::Path;

pub use cloister_volume::{Access, Key, Report, Root};
pub use error::{Error, Fault};
pub use file::{VolumeFile, is_same_file, lock};
pub use keys::{KeySource, create_key, is_key};
pub use mount::{Sharing, is_ignored};
pub use roots::RootFile;
pub use walk::{Step, Walk};

/// Hears how a long job goes.
pub trait Watcher {
    /// The job will move about this many bytes.
    fn expect(&self, bytes: u64);

    /// It has moved this many more.
    fn advance(&self, bytes: u64);

    /// It could not do one file, and goes on with the others.
    fn failed(&self, path: &Path, fault: &Fault);

    /// It left one file out on purpose.
    fn skipped(&self, path: &Path, reason: &str);
}

/// How many bytes are copied at a time.
const TRANSFER: usize = 1 << 20;
/// The extended attributes that are copied in and out. Others mean something to the host.
const COPIED_ATTRIBUTES: &[u8] = b"user.";
