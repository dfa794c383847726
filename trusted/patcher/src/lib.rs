//! Turns a program's system call sites into jumps to the gate.
//!
//! One instruction of five bytes or more, in the straight line that leads to a `syscall`, becomes a jump to a stub. The
//! stub repeats that line and enters the gate. Every other instruction stays where it was, so every branch target stays
//! valid. A site that is left alone still traps, so each doubt is settled by leaving it alone.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod elf;
mod flow;
mod functions;
mod instruction;
mod scan;
mod stub;
mod window;

use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;

use crate::elf::Elf;
use crate::functions::Function;
use crate::instruction::{SYSCALL, WRPKRU};
use crate::stub::Builder;
use crate::window::File;

/// A file's contents. They may be hostile.
pub trait Source {
    /// Fills `buffer` from `offset`, or fails.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()>;
}

impl Source for &[u8] {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.copy_from_slice(self.get(usize::try_from(offset).ok()?..)?.get(..buffer.len())?);
        Some(())
    }
}

/// The changes to one mapping of code. They hold wherever it is mapped.
#[derive(Debug, Default)]
pub struct Patches {
    /// What to write over the code, in ascending order. No two overlap.
    pub edits: Vec<Edit>,
    /// The code that the edits jump to. It is no longer than the mapping.
    pub stubs: Vec<u8>,
    /// The way back from the stubs to the code.
    pub origins: Origins,
}

/// A jump to write over the start of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edit {
    /// Where it goes, from the start of the mapping. All of it lies inside the mapping, perhaps across two pages.
    pub offset: usize,
    /// The jump.
    pub bytes: [u8; 5],
}

/// The original instruction that each instruction of the stubs stands for.
#[derive(Debug, Default)]
pub struct Origins(Vec<(usize, usize)>);

impl Origins {
    /// Where in the mapping a thread that stopped at this offset in the stubs may go on, with the same effect. Gives
    /// `None` if no instruction starts there.
    pub fn translate(&self, offset_in_stubs: usize) -> Option<usize> {
        let index = self.0.binary_search_by_key(&offset_in_stubs, |&(stub, _)| stub).ok()?;
        Some(self.0[index].1)
    }
}

/// Works out the patches for an executable mapping of the offsets `range`, which may run past the end of the file.
///
/// The stubs must be mapped `stub_distance` bytes above the start of the mapping. Gives `None` if the file is not an
/// x86-64 ELF file, cannot be read, or has no site in `range` that can be patched.
pub fn patch(file: &dyn Source, file_len: u64, range: Range<u64>, stub_distance: u32) -> Option<Patches> {
    let mut builder = Builder::new(usize::try_from(range.end - range.start).ok()?, stub_distance);
    search(file, file_len, &range, &SYSCALL, |code, offset, is_restorer| {
        for run in flow::runs(code, is_restorer).unwrap_or_default() {
            builder.add(&code[run.clone()], offset + run.start);
        }
    })?;
    builder.finish()
}

/// Where the same mapping is sure to have the instruction WRPKRU, in ascending order. No [`Edit`] touches one.
pub fn find_wrpkru(file: &dyn Source, file_len: u64, range: Range<u64>) -> Vec<usize> {
    let mut found = Vec::new();
    let searched = search(file, file_len, &range, &WRPKRU, |code, offset, _| {
        found.extend(flow::sites(code, &WRPKRU).into_iter().flatten().map(|site| offset + site));
    });
    searched.map(|()| found).unwrap_or_default()
}

/// A source that remembers whether any read failed.
struct Watched<'a> {
    source: &'a dyn Source,
    has_failed: Cell<bool>,
}

impl Source for Watched<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        let result = self.source.read_at(offset, buffer);
        self.has_failed.set(self.has_failed.get() || result.is_none());
        result
    }
}

/// Shows `visit` each function in the offsets `range` that has the bytes of `instruction`, its offset in the range, and
/// whether it is known as a signal handler's way back.
fn search(
    file: &dyn Source,
    len: u64,
    range: &Range<u64>,
    instruction: &[u8],
    mut visit: impl FnMut(&[u8], usize, bool),
) -> Option<()> {
    // A table that was cut short would pass for a shorter one, so whoever can make a read fail could choose the patches.
    let source = Watched { source: file, has_failed: Cell::new(false) };
    let file = File { source: &source, len };
    let elf = Elf::read(file)?;
    let text = elf.text(range)?;
    let candidates = scan::candidates(file, text.clone(), instruction)?;
    if candidates.is_empty() || elf.relocates_text() {
        return None;
    }

    let mut window = file.window();
    for Function { offsets, is_restorer } in functions::around(&elf, &text, &candidates) {
        let code = window.get(offsets.start, usize::try_from(offsets.end - offsets.start).ok()?)?;
        visit(code, usize::try_from(offsets.start - range.start).ok()?, is_restorer);
    }
    (!source.has_failed.get()).then_some(())
}
