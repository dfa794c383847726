//! The files that the guest is built from.

use std::fs;
use std::path::Path;

use cloister_toolchain::{About, Error, Key};

/// Each file's path in the workspace, and its contents.
pub type Sources = &'static [(&'static str, &'static [u8])];

include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// The key of what `recipe` makes from `sources`.
pub fn key(sources: Sources, recipe: &str) -> Key {
    sources.iter().fold(Key::new().with(recipe), |key, (path, contents)| key.with(path).with(contents))
}

/// Writes a file, and the folders that it needs.
pub fn write(path: &Path, contents: &[u8]) -> Result<(), Error> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents)).about(path)
}
