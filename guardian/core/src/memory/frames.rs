//! What each frame of Linux's memory is used for, and how many entries and devices reach it.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use cloister_guardian_format::PAGE;

use super::entry::FIRST_LEVEL;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Linux may do what it likes with it.
    #[default]
    Ordinary,
    /// A translation table, which only the Guardian writes. It has one parent.
    Table(Place),
    /// It holds plaintext.
    Private,
}

/// The place of a table in its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub root: usize,
    pub level: u8,
    /// The first address that it covers, cut to 39 bits.
    pub base: usize,
}

impl Place {
    pub fn root(root: usize) -> Self {
        Self { root, level: FIRST_LEVEL, base: 0 }
    }
}

#[derive(Clone, Default)]
pub struct Frame {
    pub role: Role,
    /// How many valid entries map it. Those of a private frame's own users are not counted. There cannot be 2³² entries.
    pub mappings: u32,
    /// How many of those can write.
    pub writers: u32,
    /// How many times it has been opened to devices.
    pub devices: u16,
}

pub struct Frames {
    start: usize,
    frames: Vec<Frame>,
}

impl Frames {
    pub fn new(memory: Range<usize>) -> Self {
        Self { start: memory.start, frames: vec![Frame::default(); memory.len() / PAGE] }
    }

    /// The frame that starts at this address, if it is Linux's.
    pub fn get(&mut self, frame: usize) -> Option<&mut Frame> {
        self.index(frame).and_then(|index| self.frames.get_mut(index))
    }

    pub fn role(&self, frame: usize) -> Option<Role> {
        Some(self.frames.get(self.index(frame)?)?.role)
    }

    pub fn set_role(&mut self, frame: usize, role: Role) {
        if let Some(frame) = self.get(frame) {
            frame.role = role;
        }
    }

    /// Notes that an entry was added or removed. A device's registers are not counted.
    pub fn count(&mut self, frame: usize, writable: bool, change: i32) {
        if let Some(frame) = self.get(frame) {
            frame.mappings = frame.mappings.strict_add_signed(change);
            frame.writers = frame.writers.strict_add_signed(if writable { change } else { 0 });
        }
    }

    fn index(&self, frame: usize) -> Option<usize> {
        frame.checked_sub(self.start).filter(|offset| offset.is_multiple_of(PAGE)).map(|offset| offset / PAGE)
    }
}
