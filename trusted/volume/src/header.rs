//! The two headers. Each says what the volume is, and holds a checkpoint: where the tree and the log are.

use core::fmt;

use crate::cipher::{Cipher, Key, Salt};
use crate::device::{Device, Disk};
use crate::prelude::*;
use crate::tree::Link;

/// The version of the format that this crate writes. It reads the earlier one too, which has no reserved blocks.
pub const VERSION: u32 = 2;
const MAGIC: [u8; 16] = *b"Cloister volume\n";
pub const ADDRESSES: [u64; 2] = [0, 16];
/// The most blocks that a log may have: 256 MiB.
const MAX_LOG_BLOCKS: u32 = 1 << 16;

/// Names one state of one volume, with everything in it. It is no secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Root(pub [u8; 32]);

impl fmt::Display for Root {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

/// The only part of a volume that is not encrypted.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Label {
    magic: [u8; 16],
    version: U32,
    volume: Salt,
    /// Tells a wrong key from damage.
    key_check: [u8; 32],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Checkpoint {
    /// Rises with each checkpoint.
    pub generation: U64,
    /// Makes it differ from any that a copy of the volume has, so that their logs cannot be mixed.
    pub salt: Salt,
    pub top: Link,
    pub log_start: U64,
    pub log_blocks: U32,
    /// 1 if commits may follow in the log, and 0 if the volume was closed.
    pub logging: u8,
}

impl Checkpoint {
    pub fn root(&self, cipher: &Cipher) -> Root {
        Root(cipher.derive("checkpoint", &[self.as_bytes()]))
    }

    pub fn log(&self) -> Range<u64> {
        self.log_start.get()..self.log_start.get().saturating_add(self.log_blocks.get().into())
    }

    /// The blocks that are in use though nothing points to them.
    pub fn fixed_blocks(&self) -> impl Iterator<Item = u64> + use<> {
        ADDRESSES.into_iter().chain(self.log())
    }

    /// Writes the first or the second header. `parent` is the root of the state before.
    pub fn write(&self, device: &Device, copy: usize, parent: Root) -> Result<()> {
        let cipher = &device.cipher;
        let key_check = cipher.derive("key check", &[]);
        let label = Label { magic: MAGIC, version: VERSION.into(), volume: cipher.volume, key_check };
        let mut block = [0; BLOCK_SIZE];
        let (start, envelope) = block.split_at_mut(size_of::<Label>());
        start.copy_from_slice(label.as_bytes());
        cipher.wrap(label.as_bytes(), &[self.as_bytes(), &parent.0].concat(), envelope)?;
        device.write_raw(ADDRESSES[copy], &block)
    }

    /// A header's checkpoint, and the root of the state before it.
    pub fn read(device: &Device, copy: usize) -> Result<(Self, Root)> {
        let mut block = [0; BLOCK_SIZE];
        device.read_raw(ADDRESSES[copy], &mut block)?;
        let (label, envelope) = block.split_at_mut(size_of::<Label>());
        let message = device.cipher.unwrap(label, envelope)?;
        // A newer writer that crashed may have replaced only this header.
        let (Label { version, .. }, _) = Label::read_from_prefix(label).map_err(|_| Error::Damaged)?;
        if version > VERSION {
            return Err(Error::Newer(version.get()));
        }
        let (checkpoint, rest) = Self::read_from_prefix(message).map_err(|_| Error::Damaged)?;
        let parent = Root(*rest.first_chunk().ok_or(Error::Damaged)?);
        sound(checkpoint.log_blocks <= MAX_LOG_BLOCKS).map(|()| (checkpoint, parent))
    }

    /// The latest checkpoint.
    pub fn latest(device: &Device) -> Result<Latest> {
        let ((checkpoint, parent), header) = match [Self::read(device, 0), Self::read(device, 1)] {
            [Err(newer @ Error::Newer(_)), _] | [_, Err(newer @ Error::Newer(_))] => return Err(newer),
            [Ok(first), Ok(second)] if second.0.generation > first.0.generation => (second, 1),
            [Ok(first), _] => (first, 0),
            [Err(_), second] => (second?, 1),
        };
        Ok(Latest { checkpoint, parent, header })
    }
}

/// The checkpoint that a volume starts from.
#[derive(Clone, Copy)]
pub struct Latest {
    pub checkpoint: Checkpoint,
    /// The root of the state before it.
    pub parent: Root,
    /// A header that holds it.
    pub header: usize,
}

/// The identity of the volume on a disk, if `key` is its key.
pub fn identify(disk: &dyn Disk, key: &Key) -> Result<Salt> {
    let read = |address| {
        let mut block = [0; BLOCK_SIZE];
        disk.read(address * BLOCK, &mut block).map_err(Error::Disk)?;
        match Label::read_from_prefix(&block).ok().filter(|(label, _)| label.magic == MAGIC) {
            None => Err(Error::NotAVolume),
            Some((label, _)) if label.version > VERSION => Err(Error::Newer(label.version.get())),
            Some((label, _)) if label.key_check != key.derive(&label.volume, "key check", &[]) => Err(Error::WrongKey),
            Some((label, _)) => Ok(label.volume),
        }
    };
    match ADDRESSES.map(read) {
        [Ok(volume), _] | [_, Ok(volume)] => Ok(volume),
        [Err(Error::NotAVolume), Err(error)] | [Err(error), _] => Err(error),
    }
}
