//! Copies to and from a program's memory. A value is copied once, then checked and used.

use core::marker::PhantomData;
use core::ops::Range;

use cloister_hostcall::Handle;
use cloister_platform::Fault;

use super::{Access, Memory, Paging, Region};
use crate::host::Host;
use crate::prelude::*;

/// An address that the program gave us. It may be null, unmapped, misaligned or outside the process.
pub struct UserPtr<T> {
    address: usize,
    target: PhantomData<fn() -> T>,
}

impl<T> Clone for UserPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for UserPtr<T> {}

impl<T> UserPtr<T> {
    /// A pointer to `address`.
    pub const fn new(address: usize) -> Self {
        Self { address, target: PhantomData }
    }

    /// The address.
    pub const fn address(self) -> usize {
        self.address
    }

    /// The pointer, unless it is null.
    pub fn non_null(self) -> Option<Self> {
        (self.address != 0).then_some(self)
    }

    /// The same address, for another type.
    pub const fn cast<U>(self) -> UserPtr<U> {
        UserPtr::new(self.address)
    }

    /// The pointer `count` elements on. One that would wrap around stays out of bounds.
    pub const fn add(self, count: usize) -> Self {
        Self::new(self.address.saturating_add(count.saturating_mul(size_of::<T>())))
    }
}

impl Memory {
    /// Copies from the program, and returns how many bytes came before the first fault.
    pub fn copy_in(&self, address: usize, buffer: &mut [u8]) -> usize {
        self.copy(address, buffer.len(), Access::Read, |part| {
            self.space.copy_in(address + part.start, &mut buffer[part])
        })
    }

    /// Copies to the program, and returns how many bytes came before the first fault.
    pub fn copy_out(&self, address: usize, bytes: &[u8]) -> usize {
        self.copy(address, bytes.len(), Access::Write, |part| self.space.copy_out(address + part.start, &bytes[part]))
    }

    /// Has the host read a file straight to the program, and gives the count. With `None`, which any error gives, the read is
    /// yet to be done.
    #[inline]
    pub fn read_host_file(&self, file: Handle, offset: u64, to: Range<usize>) -> Option<usize> {
        /// The furthest before a missing page that a copy may stop.
        const MARGIN: usize = 64;
        let count = Host::count_read(self.space.read_host_file(file, offset, to.clone())?, to.len())?;
        // The page may only need opening, as a stack's or a checked file's does.
        let may_have_faulted = count < to.len() && (to.start + count + MARGIN) % PAGE_SIZE <= MARGIN && count > 0;
        (!may_have_faulted).then_some(count)
    }

    /// Has `attempt` copy parts of `0..length`, and deals with the faults that a program would not notice.
    fn copy(
        &self,
        address: usize,
        length: usize,
        access: Access,
        mut attempt: impl FnMut(Range<usize>) -> usize,
    ) -> usize {
        let mut done = attempt(0..length);
        if done < length && self.grow_stack(address + done) {
            done += attempt(done..length);
        }
        // From here on it goes a page at a time, so that there is no doubt which one faulted.
        while done < length {
            let count = (length - done).min(PAGE_SIZE - (address + done) % PAGE_SIZE);
            let whole = || (attempt(done..done + count) == count).then_some(()).ok_or(Fault);
            if self.with_page(address + done, access, whole).is_err() {
                break;
            }
            done += count;
        }
        done
    }

    /// Repeats an access to one page for as long as it faults only because that page is not open yet.
    pub(super) fn with_page<T>(
        &self,
        address: usize,
        access: Access,
        mut attempt: impl FnMut() -> Result<T, Fault>,
    ) -> Result<T> {
        loop {
            let mut result = attempt();
            let is_missing = result.is_err();
            // Another thread may have been replacing the page.
            let try_once_more = |_: &Region| {
                result = attempt();
                Paging::Unrelated
            };
            if !is_missing || self.page_in(address, access, try_once_more) != Paging::Done {
                return Ok(result?);
            }
        }
    }

    /// Reads a value.
    pub fn read<T: FromBytes + IntoBytes>(&self, from: UserPtr<T>) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_slice(from, core::slice::from_mut(&mut value))?;
        Ok(value)
    }

    /// Reads a value, unless the pointer is null.
    pub fn read_optional<T: FromBytes + IntoBytes>(&self, from: UserPtr<T>) -> Result<Option<T>> {
        from.non_null().map(|from| self.read(from)).transpose()
    }

    /// Fills `values`.
    pub fn read_slice<T: FromBytes + IntoBytes>(&self, from: UserPtr<T>, values: &mut [T]) -> Result<()> {
        let buffer = values.as_mut_bytes();
        require(self.copy_in(from.address, buffer) == buffer.len(), Errno::EFAULT)
    }

    /// Reads `count` values. The caller must have put a bound on `count`.
    pub fn read_vec<T: FromBytes + IntoBytes>(&self, from: UserPtr<T>, count: usize) -> Result<Vec<T>> {
        let mut values = T::new_vec_zeroed(count).map_err(|_| Errno::ENOMEM)?;
        self.read_slice(from, &mut values)?;
        Ok(values)
    }

    /// Writes a value. `IntoBytes` rules out padding, which could carry stale kernel bytes.
    pub fn write<T: IntoBytes + Immutable>(&self, to: UserPtr<T>, value: &T) -> Result<()> {
        self.write_slice(to, core::slice::from_ref(value))
    }

    /// Writes a value, unless the pointer is null.
    pub fn write_optional<T: IntoBytes + Immutable>(&self, to: UserPtr<T>, value: &T) -> Result<()> {
        to.non_null().map_or(Ok(()), |to| self.write(to, value))
    }

    /// Writes `values`.
    pub fn write_slice<T: IntoBytes + Immutable>(&self, to: UserPtr<T>, values: &[T]) -> Result<()> {
        let bytes = values.as_bytes();
        require(self.copy_out(to.address, bytes) == bytes.len(), Errno::EFAULT)
    }

    /// Reads up to a NUL, which is left out, or up to `limit` bytes if none comes before that.
    pub fn read_string(&self, from: UserPtr<u8>, limit: usize) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        let mut piece = [0; 256];
        while string.len() < limit {
            let address = from.add(string.len()).address;
            // Stay inside the page: the next one may be missing, or costly to touch.
            let length = piece.len().min(limit - string.len()).min(PAGE_SIZE - address % PAGE_SIZE);
            let piece = &mut piece[..length];
            self.read_slice(UserPtr::new(address), piece)?;
            let end = piece.iter().position(|&byte| byte == 0);
            string.extend_from_slice(&piece[..end.unwrap_or(length)]);
            if end.is_some() {
                break;
            }
        }
        Ok(string)
    }

    /// Reads a path, which may be empty.
    pub fn read_path(&self, from: UserPtr<u8>) -> Result<Vec<u8>> {
        let path = self.read_string(from, linux::PATH_MAX.widen())?;
        require(path.len() < linux::PATH_MAX.widen(), Errno::ENAMETOOLONG)?;
        Ok(path)
    }

    /// Reads a structure that later versions of Linux may extend. Bytes that the program left out are zero, and those
    /// that we do not know must be.
    pub fn read_extensible<T: FromBytes + IntoBytes>(&self, from: UserPtr<T>, size: usize) -> Result<T> {
        require(size <= PAGE_SIZE, Errno::E2BIG)?;
        let mut bytes = self.read_vec(from.cast::<u8>(), size)?;
        require(bytes.iter().skip(size_of::<T>()).all(|&byte| byte == 0), Errno::E2BIG)?;
        bytes.resize(size_of::<T>(), 0);
        T::read_from_bytes(&bytes).map_err(|_| Errno::EINVAL)
    }
}
