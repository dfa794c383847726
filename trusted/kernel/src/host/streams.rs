//! Checks on the calls that move bytes.

use cloister_hostcall::streams::Position;
use cloister_hostcall::{Handle, MAX_TRANSFER};

use super::Host;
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

impl Host {
    /// Reads once, at most [`MAX_TRANSFER`] bytes.
    pub fn read(self, handle: Handle, position: Position, buffer: &mut [u8]) -> Result<usize> {
        let length = buffer.len().min(MAX_TRANSFER);
        let reply = self.calls.read(handle, position, &mut buffer[..length]);
        reply.accept(READ_ERRORS, |count| (count <= length).then_some(count))
    }

    /// Writes once, at most [`MAX_TRANSFER`] bytes.
    pub fn write(self, handle: Handle, position: Position, bytes: &[u8]) -> Result<usize> {
        let length = bytes.len().min(MAX_TRANSFER);
        let reply = self.calls.write(handle, position, &bytes[..length]);
        reply.accept(WRITE_ERRORS, |count| (count <= length).then_some(count))
    }
}
