//! Copies a volume, which is how it gets another key.

use crate::Volume;
use crate::check::BATCH;
use crate::device::Pointer;
use crate::prelude::*;
use crate::store::chunk::Chunk;
use crate::store::records::Kind;
use crate::store::{Cursor, Growth};

impl Volume {
    /// Copies every file, with its number and all its times, into a volume that was just made. Tells `progress` of the
    /// bytes as they are copied. Nobody may write to either meanwhile.
    pub fn copy_to(&self, target: &Self, progress: &mut dyn FnMut(u64)) -> Result<()> {
        require(target.usage()?.files == 1, Errno::ENOTEMPTY)?;
        let mut cursor = Cursor::new(Vec::new());
        while cursor.from.is_some() {
            let entries = self.view(|view| view.store.scan(&mut cursor, BATCH))?;
            // The target keeps its own record of used blocks.
            for (key, value) in entries.into_iter().filter(|(key, _)| !Kind::Used.matches(key)) {
                if Kind::Chunk.matches(&key) {
                    progress(self.copy_chunk(target, &key, Chunk::decode(&value)?)?);
                } else {
                    target.change(Growth::Grows, |transaction| {
                        transaction.set(key.clone(), &value);
                        Ok(())
                    })?;
                }
            }
        }
        Ok(())
    }

    fn copy_chunk(&self, target: &Self, key: &[u8], mut chunk: Chunk) -> Result<u64> {
        let mut blocks = self.read_chunk(&chunk)?;
        let size = blocks.len() as u64;
        target.with_new_blocks(&mut blocks, Growth::Grows, |pointers| {
            for (old, new) in chunk.0.iter_mut().flatten().zip(pointers) {
                *old = if old.is_written() { *new } else { Pointer { address: new.address, ..*old } };
            }
            target.change(Growth::Grows, |transaction| {
                transaction.edit_chunk(key.to_vec(), |empty| empty.clone_from(&chunk)).map(drop)
            })
        })?;
        Ok(size)
    }
}
