//! Frames as the kernel and devices reach them: taking one away, giving it back, and the kernel's buffers.

use alloc::vec;
use alloc::vec::Vec;

use cloister_guardian_format::{PAGE, USER_END};
use zerocopy::FromBytes;

use super::entry::{Entry, Kind, LAST_LEVEL, span};
use super::frames::Role;
use super::tables::Slot;
use crate::{Guardian, Machine, Refused};

impl<M: Machine> Guardian<M> {
    /// Gives an ordinary or private frame a new role, if nothing but the linear map stands in the way.
    pub(crate) fn take(&mut self, frame: usize, role: Role) -> Result<(), Refused> {
        self.expose(frame, true)?;
        if let Some((slot, entry)) = self.linear_entry(frame) {
            let reduced =
                if role == Role::Private { entry.without(Entry::VALID) } else { entry.with(Entry::READ_ONLY) };
            if reduced != entry {
                self.set(slot, reduced)?;
            }
        }
        let counts = self.frames.get(frame).ok_or(Refused)?;
        if counts.devices != 0 || counts.writers != 0 || (role == Role::Private && counts.mappings != 0) {
            self.give_back(frame);
            return Err(Refused);
        }
        counts.role = role;
        // Linux need not have flushed the entries that it removed.
        self.machine.forget_translations();
        self.machine.write_back(frame);
        Ok(())
    }

    /// Makes a frame ordinary again. It must hold no plaintext.
    pub(crate) fn give_back(&mut self, frame: usize) {
        self.machine.write_back(frame);
        self.frames.set_role(frame, Role::Ordinary);
        if let Some((slot, entry)) = self.linear_entry(frame) {
            // If Linux has put something unfit there, it goes without.
            let _ = self.set(slot, entry.with(Entry::VALID).without(Entry::READ_ONLY));
        }
    }

    /// A frame's entry in the linear map, valid or not.
    pub(crate) fn linear_entry(&self, frame: usize) -> Option<(Slot, Entry)> {
        let kernel = self.kernel?;
        let slot = self.walk(kernel.root, kernel.linear + frame.checked_sub(self.layout.memory.start)?);
        Some((slot, self.entry(slot))).filter(|(slot, entry)| slot.level == LAST_LEVEL && entry.frame() == frame)
    }

    /// Lets Linux have the frame that belongs at this address of its linear map.
    pub(crate) fn reclaim(&mut self, address: usize) -> Result<(), Refused> {
        let offset = (address % USER_END).checked_sub(self.kernel.ok_or(Refused)?.linear).ok_or(Refused)?;
        let frame = self.layout.memory.start + offset - offset % PAGE;
        if self.frames.role(frame) == Some(Role::Private) {
            self.evict(frame);
        }
        // Another core may have asked first.
        self.translate(address).map(drop).ok_or(Refused)
    }

    /// The place in memory of one of the kernel's addresses, and whether the kernel may write there.
    pub(crate) fn translate(&self, address: usize) -> Option<(usize, bool)> {
        let slot = self.walk(self.kernel?.root, address);
        let entry = Some(self.entry(slot)).filter(|entry| entry.kind(slot.level) == Kind::Leaf)?;
        let at = entry.frame() + address % span(slot.level);
        (!address < USER_END && self.layout.memory.contains(&at)).then_some((at, entry.is_writable()))
    }

    /// The place of a byte of the kernel's, as if the kernel had touched it.
    pub(crate) fn kernel_byte(&mut self, address: usize, write: bool) -> Result<usize, Refused> {
        if self.translate(address).is_none() {
            self.reclaim(address)?;
        }
        self.translate(address).filter(|&(_, writable)| writable || !write).map(|(at, _)| at).ok_or(Refused)
    }

    /// A copy of a buffer of the kernel's, which may have no more than `limit` bytes.
    pub(crate) fn read_kernel(&mut self, (start, size): (usize, usize), limit: usize) -> Result<Vec<u8>, Refused> {
        let mut bytes = vec![0; Some(size).filter(|&size| size <= limit).ok_or(Refused)?];
        for (address, piece) in super::user::pieces(start, size) {
            let at = self.kernel_byte(address, false)?;
            self.machine.read(at, &mut bytes[piece]);
        }
        Ok(bytes)
    }

    pub(crate) fn kernel_value<T: FromBytes>(&mut self, address: usize) -> Result<T, Refused> {
        T::read_from_bytes(&self.read_kernel((address, size_of::<T>()), PAGE)?).map_err(|_| Refused)
    }

    pub(crate) fn open_dma(&mut self, frame: usize) -> Result<(), Refused> {
        self.expose(frame, true)?;
        let counts = self.frames.get(frame).ok_or(Refused)?;
        counts.devices = counts.devices.checked_add(1).ok_or(Refused)?;
        self.machine.set_dma(frame, true);
        Ok(())
    }

    pub(crate) fn close_dma(&mut self, frame: usize) -> Result<(), Refused> {
        let counts = self.frames.get(frame).ok_or(Refused)?;
        counts.devices = counts.devices.checked_sub(1).ok_or(Refused)?;
        if counts.devices == 0 {
            self.machine.set_dma(frame, false);
        }
        Ok(())
    }
}
