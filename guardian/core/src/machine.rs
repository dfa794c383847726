//! What the Guardian needs of the processor. The tests supply a model.

use core::fmt;
use core::ops::Range;

use crate::Control;

/// Where things are in physical memory.
pub struct Layout {
    /// Linux's memory.
    pub memory: Range<usize>,
    /// The devices that Linux may map.
    pub devices: &'static [Range<usize>],
    /// A table of the Guardian's with no entries. It is the cloak: Linux gets it in place of a protected process's root.
    pub empty_table: usize,
}

/// The processor. Every physical address that it is given lies in Linux's memory.
pub trait Machine {
    /// Reads an aligned word at once.
    fn load(&self, address: usize) -> usize;
    /// Writes an aligned word at once, where every core's walks will see it.
    fn store(&mut self, address: usize, word: usize);
    /// Replaces an aligned 32-bit word at once, if it is `old`. Gives what it was.
    fn exchange(&mut self, address: usize, old: u32, new: u32) -> u32;
    /// Copies from memory that others may be changing.
    fn read(&self, address: usize, bytes: &mut [u8]);
    /// Copies to memory.
    fn write(&mut self, address: usize, bytes: &[u8]);

    /// Empties every core's TLB.
    fn forget_translations(&mut self);
    /// Takes one address out of every core's TLB, in every address space.
    fn forget_translation(&mut self, address: usize);
    /// Makes a frame's memory agree with the caches, so that an uncached mapping cannot show something else.
    fn write_back(&mut self, frame: usize);
    /// Makes every core fetch a frame's instructions afresh.
    fn forget_instructions(&mut self, frame: usize);
    /// Says whether devices may reach a frame.
    fn set_dma(&mut self, frame: usize, open: bool);

    /// Reads one of this core's registers.
    fn control(&self, register: Control) -> usize;
    /// Writes one of this core's registers.
    fn set_control(&mut self, register: Control, value: usize);

    /// How many bytes of the heap are free.
    fn spare_memory(&self) -> usize;
    /// Tells the machine's owner something. It must hold no secret.
    fn report(&mut self, message: fmt::Arguments<'_>);
}
