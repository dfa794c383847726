//! Checks on the calls on open handles.

use cloister_hostcall::streams::{Answer, MAX_HARVEST, Position, Request, Watch};
use cloister_hostcall::{Handle, MAX_TRANSFER, Reply};

use super::{Host, OwnedHandle};
use crate::prelude::*;

const READ_ERRORS: &[Errno] = &[Errno::EAGAIN, Errno::EBADF, Errno::ECONNRESET, Errno::EINVAL, Errno::EISDIR];
const WRITE_ERRORS: &[Errno] = &[
    Errno::EAGAIN,
    Errno::EBADF,
    Errno::ECONNRESET,
    Errno::EDQUOT,
    Errno::EFBIG,
    Errno::EINVAL,
    Errno::ENOSPC,
    Errno::EPERM,
    Errno::EPIPE,
];
const CONTROL_ERRORS: &[Errno] =
    &[Errno::EINVAL, Errno::ENOTTY, Errno::ENXIO, Errno::EOVERFLOW, Errno::EPERM, Errno::ESPIPE];
const WATCH_ERRORS: &[Errno] = &[Errno::EMFILE, Errno::ENFILE, Errno::ENOMEM, Errno::ENOSPC, Errno::EPERM];

impl Host {
    /// Reads once, at most [`MAX_TRANSFER`] bytes.
    pub fn read(self, handle: Handle, position: Position, buffer: &mut [u8]) -> Result<usize> {
        let length = buffer.len().min(MAX_TRANSFER);
        let reply = self.calls.read(handle, position, &mut buffer[..length]);
        reply.accept(READ_ERRORS, |count| (count <= length).then_some(count))
    }

    /// The count of a read straight to `length` bytes of guest memory, unless it failed.
    pub fn count_read(reply: Reply<usize>, length: usize) -> Option<usize> {
        reply.accept(&[], |count| (count <= length).then_some(count)).ok()
    }

    /// Writes once, at most [`MAX_TRANSFER`] bytes.
    pub fn write(self, handle: Handle, position: Position, bytes: &[u8]) -> Result<usize> {
        let length = bytes.len().min(MAX_TRANSFER);
        let reply = self.calls.write(handle, position, &bytes[..length]);
        reply.accept(WRITE_ERRORS, |count| (count <= length).then_some(count))
    }

    /// Fills `buffer` from `offset` in a file, and returns the count, which is short only at the end.
    pub fn read_all(self, file: Handle, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            match self.read(file, Position::At(offset + done as u64), &mut buffer[done..])? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    /// Writes all of `bytes` at `offset` in a file.
    pub fn write_all(self, file: Handle, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.write(file, Position::At(offset + done as u64), &bytes[done..])? {
                0 => return Err(Errno::EIO),
                count => done += count,
            }
        }
        Ok(())
    }

    /// Makes a request. The answer is of the kind that the request promises.
    pub fn control(self, handle: Handle, request: Request) -> Result<Answer> {
        self.calls.control(handle, request).accept(CONTROL_ERRORS, |answer| {
            let fits = match request {
                Request::Flags | Request::Background | Request::Unread | Request::Unsent => {
                    matches!(answer, Answer::Number(..0x8000_0000))
                }
                Request::Seek(..) => matches!(answer, Answer::Number(offset) if i64::try_from(offset).is_ok()),
                Request::Terminal => matches!(answer, Answer::Device(_)),
                Request::Settings => matches!(answer, Answer::Settings(_)),
                Request::Window => matches!(answer, Answer::Window(_)),
                Request::SetSettings(..)
                | Request::SetWindow(_)
                | Request::Drain
                | Request::Discard(_)
                | Request::Flow(_) => answer == Answer::Done,
            };
            fits.then_some(answer)
        })
    }

    /// Makes a request whose answer is a number.
    pub fn control_number<T: TryFrom<u64>>(self, handle: Handle, request: Request) -> Result<T> {
        match self.control(handle, request)? {
            Answer::Number(number) => T::try_from(number).map_err(|_| Errno::EIO),
            _ => Err(Errno::EIO),
        }
    }

    /// Makes an empty watch set.
    pub fn new_watch_set(self) -> Result<OwnedHandle> {
        self.calls.watch(Watch::Create).accept(WATCH_ERRORS, |set| self.own_new(set))
    }

    /// Changes the members of a watch set.
    pub fn watch(self, step: Watch) -> Result<()> {
        self.calls.watch(step).accept(WATCH_ERRORS, |_| Some(()))
    }

    /// What up to `most` members of a watch set have to report. The caller must drop strangers and unwanted events.
    pub fn harvest(self, set: Handle, most: usize) -> Vec<(Handle, Events)> {
        let mut ready = vec![(set, Events::empty()); most.min(MAX_HARVEST)];
        let count = self.calls.harvest(set, &mut ready).accept(&[], |count| (count <= ready.len()).then_some(count));
        ready.truncate(count.unwrap_or(0));
        ready
    }
}
