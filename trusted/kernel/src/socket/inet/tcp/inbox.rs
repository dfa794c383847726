//! The bytes that wait at one end of a connection between guests.

use crate::file::{Sink, Source};
use crate::prelude::*;

/// Short writes share a chunk of this size.
const MIN_CHUNK: usize = 1024;
const MAX_CHUNK: usize = 64 * 1024;

/// A queue of bytes. It holds no memory for them while it is empty.
#[derive(Default)]
pub struct Inbox {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been read.
    start: usize,
    length: usize,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The newest byte.
    pub fn last(&self) -> Option<u8> {
        self.chunks.back()?.last().copied()
    }

    /// Adds up to `most` bytes from `source`, and returns the count. It fails only if it faults on the first.
    pub fn push(&mut self, source: &mut Source<'_>, most: usize) -> SysResult {
        let (wanted, mut done) = (most.min(source.remaining()), 0);
        while done < wanted {
            let spare = self.chunks.pop_back_if(|last| last.len() < last.capacity());
            let mut chunk = spare.unwrap_or_else(|| Vec::with_capacity((wanted - done).clamp(MIN_CHUNK, MAX_CHUNK)));
            let used = chunk.len();
            chunk.resize(chunk.capacity().min(used + wanted - done), 0);
            let result = source.read(&mut chunk[used..]);
            chunk.truncate(used + result.unwrap_or(0));
            self.chunks.extend(Some(chunk).filter(|chunk| !chunk.is_empty()));
            match result {
                Ok(count) => done += count,
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        self.length += done;
        Ok(done)
    }

    /// Copies up to `most` bytes to `sink`, from `skip` bytes in. It fails only if it faults on the first.
    pub fn copy(&self, sink: &mut Sink<'_>, skip: usize, most: usize) -> SysResult {
        let (mut skip, mut done) = (self.start + skip, 0);
        for chunk in &self.chunks {
            let piece = chunk.get(skip..).unwrap_or_default();
            let piece = &piece[..piece.len().min(most - done)];
            skip = skip.saturating_sub(chunk.len());
            let count = sink.write(piece).or_else(|error| require(done > 0, error).map(|()| 0))?;
            done += count;
            if count < piece.len() || done == most {
                break;
            }
        }
        Ok(done)
    }

    /// Forgets the oldest `count` bytes, which must be there.
    pub fn consume(&mut self, count: usize) {
        self.length -= count;
        self.start += count;
        while let Some(chunk) = self.chunks.pop_front_if(|first| first.len() <= self.start) {
            self.start -= chunk.len();
        }
    }
}
