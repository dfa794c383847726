//! A protected process's memory, by its own addresses.

use core::ops::Range;

use cloister_guardian_format::{PAGE, Rights};
use zerocopy::{FromBytes, IntoBytes};

use super::entry::{Entry, LAST_LEVEL};
use super::pages::{Unfit, Version};
use crate::process::Backing;
use crate::{Guardian, Machine, Refused};

/// Why an access was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// Linux must first supply a page.
    Absent(Need),
    /// It is not allowed, or the process has been stopped.
    Forbidden,
}

/// A page that Linux must supply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub address: usize,
    pub access: Rights,
    /// Whether it has supplied one that cannot be made private, since something else reaches its frame.
    pub is_busy: bool,
}

impl From<Refused> for Miss {
    fn from(Refused: Refused) -> Self {
        Self::Forbidden
    }
}

/// Cuts a buffer at the ends of pages, into addresses and ranges of the buffer.
pub fn pieces(start: usize, size: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let address = start.wrapping_add(done);
        let piece = done..done + (PAGE - address % PAGE).min(size - done);
        done = piece.end;
        Some((address, piece)).filter(|(_, piece)| !piece.is_empty())
    })
}

impl<M: Machine> Guardian<M> {
    /// The place in memory of a process's byte, whose page is woken if need be. A forged page stops the process.
    pub(crate) fn user_byte(&mut self, root: usize, address: usize, access: Rights) -> Result<usize, Miss> {
        let space = self.spaces.get(&root).ok_or(Miss::Forbidden)?;
        let region = space.regions.get(&address).filter(|region| region.rights.allow(access)).ok_or(Miss::Forbidden)?;
        let need = Need { address, access, is_busy: false };
        let absent = Miss::Absent(need);
        let slot = self.walk(root, address);
        let entry = self.entry(slot).awake().map(|entry| entry.within(region.rights));
        let entry = entry.filter(|entry| slot.level == LAST_LEVEL && entry.rights().allow(access)).ok_or(absent)?;
        // A device's registers, or memory that is not cached.
        if entry.0 & Entry::MEMORY_TYPE != 0 {
            return Err(Miss::Forbidden);
        }
        let byte = entry.frame() + address % PAGE;
        if self.entry(slot).has(Entry::VALID) {
            return Ok(byte);
        }
        if space.frozen.iter().any(|range| range.contains(&address)) {
            return Err(absent);
        }

        let woken = match (space.absent.get(&slot.address).cloned(), region.backing) {
            (Some(version), _) => self.wake_private(slot, entry, Some(version)),
            (None, Backing::Zeros) => self.wake_private(slot, entry, Some(Version::Zeros)),
            (None, Backing::Adapted { shift }) => {
                let version = Version::Adapted(space.image.clone(), (address / PAGE).wrapping_add(shift));
                self.wake_private(slot, entry, Some(version))
            }
            (None, Backing::File) if entry.is_writable() => self.wake_private(slot, entry, None),
            (None, Backing::File | Backing::Shared | Backing::Segment { .. }) => self.wake_public(slot, entry),
        };
        match woken {
            Ok(()) => {
                self.space(root)?.absent.remove(&slot.address);
                Ok(byte)
            }
            Err(Unfit::Busy) => Err(Miss::Absent(Need { is_busy: true, ..need })),
            Err(Unfit::Forged) => Err(self.stop(root, "a page was altered, replayed or misplaced").into()),
        }
    }

    pub(crate) fn read_user(&mut self, root: usize, start: usize, bytes: &mut [u8]) -> Result<(), Miss> {
        for (address, piece) in pieces(start, bytes.len()) {
            let at = self.user_byte(root, address, Rights::READ)?;
            self.machine.read(at, &mut bytes[piece]);
        }
        Ok(())
    }

    /// A miss may leave the first pages written.
    pub(crate) fn write_user(&mut self, root: usize, start: usize, bytes: &[u8]) -> Result<(), Miss> {
        for (address, piece) in pieces(start, bytes.len()) {
            let at = self.user_byte(root, address, Rights::WRITE)?;
            self.machine.write(at, &bytes[piece]);
        }
        Ok(())
    }

    pub(crate) fn user_value<T: FromBytes + IntoBytes>(&mut self, root: usize, address: usize) -> Result<T, Miss> {
        let mut value = T::new_zeroed();
        self.read_user(root, address, value.as_mut_bytes())?;
        Ok(value)
    }

    /// The size of a string with its NUL, or `limit` if it is longer.
    pub(crate) fn measure_user_text(&mut self, root: usize, start: usize, limit: usize) -> Result<usize, Miss> {
        let (mut buffer, mut done) = ([0; 128], 0);
        while done < limit {
            // An aligned piece does not cross into the next page, which the string may not reach.
            let address = start.wrapping_add(done);
            let piece = &mut buffer[address % 128..];
            self.read_user(root, address, piece)?;
            if let Some(end) = piece.iter().position(|&byte| byte == 0) {
                return Ok(limit.min(done + end + 1));
            }
            done += piece.len();
        }
        Ok(limit)
    }
}
