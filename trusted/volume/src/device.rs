//! The disk, and sealed blocks on it.

use cloister_abi::Timespec;

use crate::cipher::{Cipher, Salt, Seal, Tag};
use crate::header::Root;
use crate::prelude::*;

/// The unit of encryption and of space, in bytes.
pub const BLOCK_SIZE: usize = 4096;
/// No block has this address or a higher one.
pub const ADDRESS_LIMIT: u64 = 1 << 48;

/// No writer draws this.
const NO_SALT: Salt = [0; 16];
/// How many blocks of zeros are written at once.
const ZEROED: u64 = 32;

/// Where a volume is kept. It is not trusted: whatever it does, a volume gives right data or an error.
///
/// A volume survives crashes on a disk that keeps every write that came before a flush that succeeded. Later writes may
/// be lost, torn or reordered, but must harm no block other than their own. Offsets and lengths are whole blocks.
pub trait Disk: Send + Sync {
    /// Fills `buffer`, with zeros where it reaches past the end.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> core::result::Result<(), Errno>;

    /// Writes all of `bytes`.
    fn write(&self, offset: u64, bytes: &[u8]) -> core::result::Result<(), Errno>;

    /// Sets room aside, so that writes to `range` will not find the disk full. It may be there already. After
    /// `EOPNOTSUPP` the volume writes zeros there instead.
    fn allocate(&self, range: Range<u64>) -> core::result::Result<(), Errno>;

    /// Makes what was written durable.
    fn flush(&self) -> core::result::Result<(), Errno>;
}

/// What a volume needs besides its disk.
pub trait Machine: Send + Sync {
    /// Fills `buffer` with random bytes that are fit for keys. They are trusted.
    fn random(&self, buffer: &mut [u8]);

    /// The time to stamp on files.
    fn now(&self) -> Timespec;

    /// Whether whoever keeps the volume's latest root accepts `root`, which is durable and directly follows `parent`.
    ///
    /// It is asked as the volume opens, and after each commit, which fails otherwise. So the volume is never more than one
    /// state ahead of the last that was accepted.
    fn witness(&self, _root: Root, _parent: Root) -> bool {
        true
    }
}

/// Names one writing of one block. No older, newer or other block passes for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Pointer {
    pub address: U64,
    pub seal: Seal,
}

impl Pointer {
    /// Names a block that is set aside for block `number` of a file, and reads as zeros whatever it holds.
    pub fn reserved(address: u64, number: u64) -> Self {
        // Counts that follow each other let a chunk store these as a run.
        let count = u32::from(number.to_le_bytes()[0]).into();
        Self { address: address.into(), seal: Seal { salt: NO_SALT, count, tag: Tag::default() } }
    }

    pub fn is_written(&self) -> bool {
        self.seal.salt != NO_SALT
    }
}

/// A disk, addressed in blocks, and its cipher.
pub struct Device {
    pub disk: Arc<dyn Disk>,
    pub cipher: Cipher,
}

impl Device {
    pub fn read_raw(&self, address: u64, blocks: &mut [u8]) -> Result<()> {
        self.disk.read(offset(address)?, blocks).map_err(Error::Disk)
    }

    pub fn write_raw(&self, address: u64, blocks: &[u8]) -> Result<()> {
        self.disk.write(offset(address)?, blocks).map_err(Error::of_disk)
    }

    /// Sets room aside for blocks that hold nothing.
    pub fn allocate(&self, addresses: Range<u64>) -> Result<()> {
        match self.disk.allocate(offset(addresses.start)?..offset(addresses.end)?) {
            // NFS 3 and many FUSE file systems set room aside only for what is written.
            Err(Errno::EOPNOTSUPP) => addresses.clone().step_by(index(ZEROED)).try_for_each(|address| {
                self.write_raw(address, &vec![0; index(ZEROED.min(addresses.end - address) * BLOCK)])
            }),
            result => result.map_err(Error::of_disk),
        }
    }

    pub fn flush(&self) -> Result<()> {
        self.disk.flush().map_err(Error::of_disk)
    }

    /// Reads a block for each pointer, and zeros for each that is missing or reserved. Neighbours on the disk take one call.
    pub fn read(&self, pointers: &[Option<Pointer>], blocks: &mut [u8]) -> Result<()> {
        let together = |first: &Option<Pointer>, second: &Option<Pointer>| match (first, second) {
            (Some(first), Some(second)) => follows(first.address.get(), second.address.get()),
            _ => first == second,
        };
        let pointers: Vec<_> = pointers.iter().map(|pointer| pointer.filter(Pointer::is_written)).collect();
        let mut rest = blocks;
        for run in pointers.chunk_by(together) {
            let bytes;
            (bytes, rest) = rest.split_at_mut(run.len() * BLOCK_SIZE);
            match run[0] {
                Some(first) => self.read_raw(first.address.get(), bytes)?,
                None => bytes.fill(0),
            }
            let seals = run.iter().flatten().map(|pointer| &pointer.seal);
            self.cipher.open_each(&[], seals.zip(bytes.chunks_mut(BLOCK_SIZE)))?;
        }
        Ok(())
    }

    /// Whether a block is still what was written.
    pub fn verify(&self, pointer: Pointer) -> Result<()> {
        self.read(&[Some(pointer)], &mut [0; BLOCK_SIZE])
    }

    /// Encrypts `blocks` in place, for these addresses.
    pub fn seal(&self, addresses: &[u64], blocks: &mut [u8]) -> Result<Vec<Pointer>> {
        let seals = self.cipher.seal(&[], blocks)?;
        Ok(addresses.iter().zip(seals).map(|(&address, seal)| Pointer { address: address.into(), seal }).collect())
    }

    /// Writes a sealed block to each address. Neighbours on the disk take one call.
    pub fn write(&self, addresses: &[u64], blocks: &[u8]) -> Result<()> {
        let mut rest = blocks;
        for run in addresses.chunk_by(|&first, &second| follows(first, second)) {
            let bytes;
            (bytes, rest) = rest.split_at(run.len() * BLOCK_SIZE);
            self.write_raw(run[0], bytes)?;
        }
        Ok(())
    }
}

pub fn follows(first: u64, second: u64) -> bool {
    first.checked_add(1) == Some(second)
}

fn offset(address: u64) -> Result<u64> {
    sound(address < ADDRESS_LIMIT).map(|()| address * BLOCK)
}
