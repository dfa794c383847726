//! Unpacks OCI images, and packs signed applications as images.
//!
//! An image is a stranger's input. [`Image::unpack`] follows its links in a model of the tree, never on the host, and so
//! writes only to paths that hold no link.

#![forbid(unsafe_code)]

mod draft;
mod image;
mod layer;
mod layout;
pub mod pack;
#[cfg(test)]
mod tests;
mod tree;

use std::io::{self, Read, Write};

pub use image::{Config, Image};
use sha2::{Digest, Sha256};

/// How many bytes an image may unpack to, unless the user says otherwise.
pub const USUAL_LIMIT: u64 = 16 << 30;

/// A failure, worded for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn fault<T>(reason: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(reason.into()))
}

/// A reader or a writer that sums what passes through it.
struct Digesting<T> {
    inner: T,
    hash: Sha256,
    size: u64,
}

impl<T> Digesting<T> {
    fn new(inner: T) -> Self {
        Self { inner, hash: Sha256::new(), size: 0 }
    }

    fn digest(&self) -> String {
        format!("sha256:{}", hex::encode(self.hash.clone().finalize()))
    }

    fn note(&mut self, bytes: &[u8]) -> usize {
        self.hash.update(bytes);
        self.size += bytes.len() as u64;
        bytes.len()
    }
}

impl<T: Read> Read for Digesting<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map(|count| self.note(&buffer[..count]))
    }
}

impl<T: Write> Write for Digesting<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map(|count| self.note(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
