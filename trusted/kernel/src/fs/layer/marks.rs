//! What the layer records besides files. This is a stored format, which docs/layer.md gives.
//!
//! Marks are extended attributes in a name space that the VFS refuses to every program, so none can set or read one.

use cloister_abi::FileKind;
use sha2::{Digest, Sha256};

use super::optional;
use super::upper::Upper;
use crate::prelude::*;

pub const VERSION: u32 = 1;

const SPACE: &[u8] = b"cloister.";
const LAYER: &[u8] = b"cloister.layer";
const ORIGIN: &[u8] = b"cloister.origin";

/// Above the number of any file that is made in the layer.
const FIRST_LOWER_NUMBER: u64 = 1 << 62;

/// Which lower file an upper one stands for.
pub struct Origin {
    /// Its inode number.
    pub number: u64,
    /// The path in the lower tree. A folder shows the names there, wherever it has moved.
    pub path: Arc<[u8]>,
}

/// Whether an extended attribute is the layer's own.
pub fn is_mark(name: &[u8]) -> bool {
    name.starts_with(SPACE)
}

/// The first 128 bits of SHA-256.
fn digest(parts: &[&[u8]]) -> u128 {
    let digest = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    digest.iter().take(size_of::<u128>()).fold(0, |sum, &byte| sum << 8 | u128::from(byte))
}

/// The first 62 bits of SHA-256.
pub fn short_digest(parts: &[&[u8]]) -> u64 {
    (digest(parts) >> 66) as u64
}

/// The inode number of a lower file. It is the same in every run, whatever numbers the host gives.
pub fn lower_number(kind: FileKind, path: &[u8]) -> u64 {
    FIRST_LOWER_NUMBER | short_digest(&[&(kind as u32).to_le_bytes(), path])
}

fn get(task: &Task, file: &Upper, mark: &[u8]) -> Result<Option<Vec<u8>>> {
    optional(file.entry.node.attribute(file.at(task), mark), Errno::ENODATA)
}

fn set(task: &Task, file: &Upper, mark: &[u8], value: &[u8]) -> Result<()> {
    file.entry.node.set_attribute(file.at(task), mark, Some(value), 0)
}

pub fn version(task: &Task, top: &Upper) -> Result<Option<u32>> {
    let decode = |value: Vec<u8>| value.first_chunk().copied().map(u32::from_le_bytes).ok_or(Errno::EIO);
    get(task, top, LAYER)?.map(decode).transpose()
}

pub fn set_version(task: &Task, top: &Upper) -> Result<()> {
    set(task, top, LAYER, &VERSION.to_le_bytes())
}

pub fn origin(task: &Task, file: &Upper) -> Result<Option<Origin>> {
    let decode = |value: Vec<u8>| {
        let (number, path) = value.split_first_chunk().ok_or(Errno::EIO)?;
        Ok(Origin { number: u64::from_le_bytes(*number), path: path.into() })
    };
    get(task, file, ORIGIN)?.map(decode).transpose()
}

pub fn set_origin(task: &Task, file: &Upper, origin: &Origin) -> Result<()> {
    let value = [&origin.number.to_le_bytes(), &*origin.path].concat();
    require(value.len() <= crate::fs::xattr::MAX_VALUE, Errno::ENAMETOOLONG)?;
    set(task, file, ORIGIN, &value)
}

/// A name can be as long as an attribute's, so its digest stands for it.
fn whiteout(name: &[u8]) -> Vec<u8> {
    format!("cloister.whiteout.{:032x}", digest(&[name])).into()
}

/// Whether `folder` hides a name of its lower folder. That says nothing of its own file of that name.
pub fn has_whiteout(task: &Task, folder: &Upper, name: &[u8]) -> Result<bool> {
    Ok(get(task, folder, &whiteout(name))?.is_some())
}

/// Hides a lower name for good.
pub fn add_whiteout(task: &Task, folder: &Upper, name: &[u8]) -> Result<()> {
    if has_whiteout(task, folder, name)? { Ok(()) } else { set(task, folder, &whiteout(name), name) }
}
