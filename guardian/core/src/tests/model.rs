//! A model of the processor, which works out by itself what Linux can reach.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::prelude::rust_2024::*;

use cloister_guardian_format::PAGE;

use crate::{Control, Machine};

pub const MEMORY: Range<usize> = 0x4000_0000..0x4000_0000 + 96 * PAGE;
/// A table of the Guardian's.
pub const EMPTY_TABLE: usize = 0x7800_0000;
pub const SECRET: [u8; 8] = *b"a secret";
pub const FRAME_BITS: usize = (1 << 48) - PAGE;

pub struct Model {
    pub memory: Vec<u8>,
    pub controls: [usize; 11],
    pub open_to_devices: BTreeSet<usize>,
    /// The frames, and whether they are writable, of all entries that Linux could have used since the last flush.
    pub cached: BTreeSet<(usize, bool)>,
    pub reports: Vec<String>,
}

impl Model {
    pub fn new() -> Self {
        let (open_to_devices, cached, reports) = Default::default();
        Self { memory: vec![0; MEMORY.len()], controls: [0; _], open_to_devices, cached, reports }
    }

    pub fn bytes(&mut self, address: usize, size: usize) -> &mut [u8] {
        &mut self.memory[address - MEMORY.start..][..size]
    }

    /// Calls `found` with this table, those under it, and each frame that they map.
    pub fn walk(&self, table: usize, level: u32, found: &mut impl FnMut(Found)) {
        found(Found::Table(table));
        for entry in (table..table + PAGE).step_by(8).map(|slot| self.load(slot)).filter(|entry| entry & 1 != 0) {
            let (frame, writable) = (entry & FRAME_BITS, entry & 1 << 7 == 0);
            match (level, entry & 2 != 0) {
                (3, false) => (),
                (1 | 2, true) => self.walk(frame, level + 1, found),
                _ => (0..1 << (9 * (3 - level))).for_each(|it| found(Found::Frame(frame + it * PAGE, writable))),
            }
        }
    }

    /// The roots that Linux has loaded.
    pub fn roots(&self) -> Vec<usize> {
        let roots = [Control::Ttbr0, Control::Ttbr1].map(|register| self.control(register) & FRAME_BITS);
        roots.into_iter().filter(|root| MEMORY.contains(root)).collect()
    }

    /// A processor may cache any valid entry at any time.
    pub fn speculate(&mut self) {
        let mut cached = std::mem::take(&mut self.cached);
        for root in self.roots() {
            self.walk(root, 1, &mut |found| {
                if let Found::Frame(frame, writable) = found {
                    cached.insert((frame, writable));
                }
            });
        }
        self.cached = cached;
    }

    /// Whether Linux or a device can read the secret.
    pub fn shows_secret(&self) -> bool {
        let frames = self.cached.iter().map(|(frame, _)| frame).chain(&self.open_to_devices);
        frames.filter(|frame| MEMORY.contains(frame)).any(|frame| self.memory[frame - MEMORY.start..][..8] == SECRET)
    }
}

pub enum Found {
    Table(usize),
    Frame(usize, bool),
}

impl Machine for Model {
    fn load(&self, address: usize) -> usize {
        usize::from_le_bytes(*self.memory[address - MEMORY.start..].first_chunk().unwrap())
    }

    fn store(&mut self, address: usize, word: usize) {
        self.bytes(address, 8).copy_from_slice(&word.to_le_bytes());
    }

    fn exchange(&mut self, address: usize, old: u32, new: u32) -> u32 {
        let word = self.bytes(address, 4).first_chunk_mut().unwrap();
        let seen = u32::from_le_bytes(*word);
        *word = if seen == old { new } else { seen }.to_le_bytes();
        seen
    }

    fn read(&self, address: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.memory[address - MEMORY.start..][..bytes.len()]);
    }

    fn write(&mut self, address: usize, bytes: &[u8]) {
        self.bytes(address, bytes.len()).copy_from_slice(bytes);
    }

    fn forget_translations(&mut self) {
        self.cached.clear();
        self.speculate();
    }

    fn forget_translation(&mut self, _: usize) {}

    fn write_back(&mut self, _: usize) {}

    fn forget_instructions(&mut self, _: usize) {}

    fn set_dma(&mut self, frame: usize, open: bool) {
        _ = if open { self.open_to_devices.insert(frame) } else { self.open_to_devices.remove(&frame) };
    }

    fn control(&self, register: Control) -> usize {
        self.controls[register as usize]
    }

    fn set_control(&mut self, register: Control, value: usize) {
        self.controls[register as usize] = value;
    }

    fn spare_memory(&self) -> usize {
        1 << 30
    }

    fn report(&mut self, message: fmt::Arguments<'_>) {
        self.reports.push(message.to_string());
    }
}
