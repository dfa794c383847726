//! The two ends of a transfer: where a read puts its bytes, and where a write gets them.

use cloister_hostcall::{Handle, MAX_TRANSFER};

use crate::memory::Memory;
use crate::prelude::*;

/// The most bytes that one system call moves, as on Linux.
pub const MAX_COUNT: usize = 0x7fff_f000;

/// `struct iovec`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IoVec {
    /// The guest address.
    pub base: usize,
    /// The number of bytes.
    pub length: usize,
}

/// A position in a list of guest buffers.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    memory: &'a Memory,
    current: IoVec,
    rest: &'a [IoVec],
}

impl Cursor<'_> {
    /// Calls `copy` with each guest address and the matching part of `0..count`, until it comes up short.
    fn advance(
        &mut self,
        count: usize,
        mut copy: impl FnMut(&Memory, usize, core::ops::Range<usize>) -> usize,
    ) -> usize {
        let mut done = 0;
        while done < count {
            if self.current.length == 0 {
                let Some((next, rest)) = self.rest.split_first() else { break };
                (self.current, self.rest) = (*next, rest);
                continue;
            }
            let wanted = self.current.length.min(count - done);
            let copied = copy(self.memory, self.current.base, done..done + wanted);
            self.current =
                IoVec { base: self.current.base.saturating_add(copied), length: self.current.length - copied };
            done += copied;
            if copied < wanted {
                break;
            }
        }
        done
    }
}

#[derive(Clone, Copy)]
enum End<'a, K> {
    User(Cursor<'a>),
    Kernel(K),
}

/// One end of a transfer, which counts what has passed. Use it as a [`Sink`] or a [`Source`].
#[derive(Clone)]
pub struct Buffer<'a, K> {
    end: End<'a, K>,
    done: usize,
    length: usize,
}

/// Where a read puts its bytes.
pub type Sink<'a> = Buffer<'a, &'a mut [u8]>;

/// Where a write gets its bytes. Clone it to look ahead.
pub type Source<'a> = Buffer<'a, &'a [u8]>;

impl<'a, K: AsRef<[u8]>> Buffer<'a, K> {
    /// One guest buffer.
    pub fn user(memory: &'a Memory, start: UserPtr<u8>, length: usize) -> Result<Self> {
        memory.check_bounds(start.address(), length)?;
        let cursor = Cursor { memory, current: IoVec { base: start.address(), length }, rest: &[] };
        Ok(Self { end: End::User(cursor), done: 0, length: length.min(MAX_COUNT) })
    }

    /// Several guest buffers, from [`Memory::read_iovecs`].
    pub fn vectored(memory: &'a Memory, vectors: &'a [IoVec]) -> Self {
        let length = vectors.iter().fold(0, |sum, vector| vector.length.saturating_add(sum)).min(MAX_COUNT);
        Self { end: End::User(Cursor { memory, current: IoVec::default(), rest: vectors }), done: 0, length }
    }

    /// A buffer of the kernel's.
    pub fn kernel(bytes: K) -> Self {
        Self { length: bytes.as_ref().len(), end: End::Kernel(bytes), done: 0 }
    }

    /// How many bytes have passed.
    pub fn done(&self) -> usize {
        self.done
    }

    /// How many more can pass.
    pub fn remaining(&self) -> usize {
        self.length - self.done
    }

    /// Lets at most `count` more bytes pass.
    pub fn limit(&mut self, count: usize) {
        self.length = self.done + self.remaining().min(count);
    }

    /// Passes over up to `count` bytes without touching them.
    pub fn skip(&mut self, count: usize) {
        let count = count.min(self.remaining());
        if let End::User(cursor) = &mut self.end {
            cursor.advance(count, |_, _, part| part.len());
        }
        self.done += count;
    }

    fn account(&mut self, wanted: usize, copied: usize) -> Result<usize> {
        self.done += copied;
        require(copied > 0 || wanted == 0, Errno::EFAULT)?;
        Ok(copied)
    }
}

impl Sink<'_> {
    /// Stores as much of `bytes` as fits and comes before a fault. It fails only if it faults on the first byte.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let count = bytes.len().min(self.remaining());
        let copied = match &mut self.end {
            End::User(cursor) => cursor.advance(count, |memory, address, part| memory.copy_out(address, &bytes[part])),
            End::Kernel(buffer) => {
                buffer[self.done..][..count].copy_from_slice(&bytes[..count]);
                count
            }
        };
        self.account(count, copied)
    }

    /// Stores all of `bytes`, or fails with `EFAULT`.
    pub fn write_all(&mut self, bytes: &[u8]) -> Result<usize> {
        require(self.write(bytes)? == bytes.len(), Errno::EFAULT).map(|()| bytes.len())
    }

    /// Fills it from a host file with no copy of the kernel's, where that is possible, and gives the count.
    #[inline]
    pub fn fill_from_host(&mut self, file: Handle, offset: u64) -> Option<usize> {
        let End::User(Cursor { memory, current, rest: [] }) = self.end else { return None };
        let count = memory.read_host_file(file, offset, current.base..current.base.checked_add(self.remaining())?)?;
        self.skip(count);
        Some(count)
    }

    /// Has `produce` fill buffers of at most [`MAX_TRANSFER`] bytes, until it comes up short. It is told the count so
    /// far. An error is reported only if nothing came before it.
    pub fn fill(&mut self, task: &Task, mut produce: impl FnMut(usize, &mut [u8]) -> Result<usize>) -> Result<usize> {
        in_pieces(self.remaining(), |done, length| match &mut self.end {
            End::Kernel(buffer) => {
                produce(done, &mut buffer[self.done..][..length]).inspect(|count| self.done += count)
            }
            End::User(_) => task.with_scratch(length, |buffer| {
                let count = produce(done, buffer)?;
                self.write(&buffer[..count])
            }),
        })
    }
}

/// Calls `step` with the count so far and the length of the next piece of `total`, until it comes up short.
fn in_pieces(total: usize, mut step: impl FnMut(usize, usize) -> Result<usize>) -> Result<usize> {
    let mut done = 0;
    while done < total {
        let length = (total - done).min(MAX_TRANSFER);
        match step(done, length) {
            Ok(count) if count < length => return Ok(done + count),
            Ok(count) => done += count,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(done)
}

impl Source<'_> {
    /// Fills as much of `buffer` as remains and comes before a fault. It fails only if it faults on the first byte.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = buffer.len().min(self.remaining());
        let copied = match &mut self.end {
            End::User(cursor) => {
                cursor.advance(count, |memory, address, part| memory.copy_in(address, &mut buffer[part]))
            }
            End::Kernel(bytes) => {
                buffer[..count].copy_from_slice(&bytes[self.done..][..count]);
                count
            }
        };
        self.account(count, copied)
    }

    /// Fills all of `buffer`, or takes nothing and fails with `EFAULT`.
    pub fn read_all(&mut self, buffer: &mut [u8]) -> Result<()> {
        let mut ahead = self.clone();
        require(ahead.read(buffer)? == buffer.len(), Errno::EFAULT)?;
        *self = ahead;
        Ok(())
    }

    /// The reverse of [`Sink::fill`]. Only the bytes that `consume` accepts are taken.
    pub fn drain(&mut self, task: &Task, mut consume: impl FnMut(usize, &[u8]) -> Result<usize>) -> Result<usize> {
        in_pieces(self.remaining(), |done, length| {
            let count = match self.end {
                End::Kernel(bytes) => consume(done, &bytes[self.done..][..length]),
                End::User(_) => task.with_scratch(length, |buffer| {
                    let count = self.clone().read(buffer)?;
                    consume(done, &buffer[..count])
                }),
            };
            count.inspect(|&count| self.skip(count))
        })
    }
}

impl Memory {
    /// Reads and checks an array of `struct iovec`.
    pub fn read_iovecs(&self, from: UserPtr<IoVec>, count: usize) -> Result<Vec<IoVec>> {
        require(count <= linux::UIO_MAXIOV.widen(), Errno::EINVAL)?;
        let vectors = self.read_vec(from, count)?;
        require(vectors.iter().all(|vector| isize::try_from(vector.length).is_ok()), Errno::EINVAL)?;
        vectors.iter().try_for_each(|vector| self.check_bounds(vector.base, vector.length.min(MAX_COUNT)))?;
        Ok(vectors)
    }
}
