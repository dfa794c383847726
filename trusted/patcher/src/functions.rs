//! Finds the functions that hold the candidates, from the file's unwind tables and symbols.

use alloc::collections::BTreeMap;
use core::ops::Range;

use object::elf::{self, Sym64};
use object::{I32, LittleEndian as Le};

use crate::elf::{Elf, section_offsets, segment_offsets};
use crate::window::{Window, span};

/// Longer functions are not worth decoding.
const MAX_FUNCTION: u64 = 64 << 10;

/// How every linker starts `.eh_frame_hdr`: version 1, then 4-byte encodings for its pointer, its count and its table.
const INDEX_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// The format, the pointer and the count.
const INDEX_HEADER: u64 = 12;

/// The longest that a signal handler's way back is: a byte for the unwinder, a `mov` and the `syscall`.
const MAX_RESTORER: u64 = 10;
/// The version and augmentation of a common entry for signal frames, which lie 8 bytes into it.
const SIGNAL_FRAME: [u8; 5] = *b"\x01zRS\0";

/// One function.
pub struct Function {
    /// Where it is in the file.
    pub offsets: Range<u64>,
    /// Whether the unwind tables call it a signal frame, so that no unwinder has to recognise its bytes.
    pub is_restorer: bool,
}

/// The functions in `text` that hold any of `candidates`, in ascending order. No two overlap.
pub fn around(elf: &Elf<'_>, text: &Range<u64>, candidates: &[u64]) -> impl Iterator<Item = Function> {
    let mut search = Search { elf, text, candidates, covered: 0, found: BTreeMap::new() };
    // A static link has unwind tables but often no index to them.
    search.unwind_index().or_else(|| search.unwind_section());
    // Go and musl have no unwind tables at all.
    if search.covered < candidates.len() {
        search.symbols();
    }
    search.found.into_values()
}

struct Search<'a> {
    elf: &'a Elf<'a>,
    text: &'a Range<u64>,
    candidates: &'a [u64],
    /// How many candidates lie in the functions found.
    covered: usize,
    /// By their starts.
    found: BTreeMap<u64, Function>,
}

impl Search<'_> {
    fn unwind_index(&mut self) -> Option<()> {
        let segment = self.elf.segments(elf::PT_GNU_EH_FRAME).next()?;
        let (offsets, base) = (segment_offsets(segment), segment.p_vaddr.get(Le));
        let mut window = self.elf.file.window();
        window.get(offsets.start, INDEX_FORMAT.len()).filter(|&format| format == INDEX_FORMAT)?;

        let rows = self.elf.file.table::<[I32<Le>; 2]>(offsets.start.checked_add(INDEX_HEADER)?..offsets.end);
        let mut rows = rows.map(|row| row.map(|field| base.wrapping_add_signed(field.get(Le).into()))).peekable();
        while let Some([function, entry]) = rows.next() {
            // The index gives no lengths, but the next row bounds this one. That saves reading most entries.
            let bound = rows.peek().map_or(u64::MAX, |[next, _]| next.saturating_sub(function));
            if self.elf.offset_of(function).is_some_and(|start| self.count_in(&span(start, bound)) > 0)
                && let Some(offset) = self.elf.offset_of(entry)
                && let Some(entry) = Entry::read(&mut window, offset, entry)
                && entry.function.is_some_and(|(address, _)| address == function)
            {
                self.offer_entry(&entry);
            }
        }
        Some(())
    }

    fn unwind_section(&mut self) -> Option<()> {
        let section = self.elf.section_named(b".eh_frame\0")?;
        let offsets = section_offsets(&section);
        let mut window = self.elf.file.stream(&offsets);
        let mut offset = offsets.start;
        while offset < offsets.end {
            let address = section.sh_addr.get(Le).wrapping_add(offset - offsets.start);
            let entry = Entry::read(&mut window, offset, address)?;
            self.offer_entry(&entry);
            offset = offset.checked_add(entry.size)?;
        }
        Some(())
    }

    fn symbols(&mut self) -> Option<()> {
        let elf = self.elf;
        let table = |kind| elf.sections().find(|section| section.sh_type.get(Le) == kind);
        let section = table(elf::SHT_SYMTAB).or_else(|| table(elf::SHT_DYNSYM))?;
        for symbol in elf.file.table::<Sym64<Le>>(section_offsets(&section)) {
            if symbol.st_type() == elf::STT_FUNC {
                self.offer(symbol.st_value.get(Le), symbol.st_size.get(Le), false);
            }
        }
        Some(())
    }

    fn offer_entry(&mut self, entry: &Entry) {
        let Some((address, len)) = entry.function else { return };
        let kind = || self.elf.file.window().record(entry.common.checked_add(8)?);
        let holds_candidate = || self.elf.offset_of(address).is_some_and(|start| self.count_in(&span(start, len)) > 0);
        if (1..=MAX_RESTORER).contains(&len) && holds_candidate() && kind() == Some(SIGNAL_FRAME) {
            // An unwinder looks up the byte before a return address, so the entry starts one byte before the code.
            self.offer(address.wrapping_add(1), len - 1, true);
        } else {
            self.offer(address, len, false);
        }
    }

    /// Keeps a function if it holds a candidate and overlaps none that came before.
    fn offer(&mut self, address: u64, len: u64, is_restorer: bool) {
        let Some(function) = self.elf.offset_of(address).map(|start| span(start, len)) else { return };
        let count = self.count_in(&function);
        if count > 0
            && len <= MAX_FUNCTION
            && self.text.start <= function.start
            && function.end <= self.text.end
            && self.found.range(..function.end).next_back().is_none_or(|(_, last)| last.offsets.end <= function.start)
        {
            self.found.insert(function.start, Function { offsets: function, is_restorer });
            self.covered += count;
        }
    }

    fn count_in(&self, offsets: &Range<u64>) -> usize {
        let rest = &self.candidates[self.candidates.partition_point(|&at| at < offsets.start)..];
        match rest.first() {
            Some(&first) if first < offsets.end => rest.partition_point(|&at| at < offsets.end),
            _ => 0,
        }
    }
}

/// An entry of `.eh_frame`.
struct Entry {
    size: u64,
    /// The offset of the common entry that it refers to.
    common: u64,
    /// The address and length of the function that it describes, unless it is a common entry.
    function: Option<(u64, u64)>,
}

impl Entry {
    /// Assumes the 4-byte relative addresses that x86-64 toolchains emit. Read this way, an 8-byte address gives an
    /// empty or huge function, and an absolute one gives an address past the code.
    fn read(window: &mut Window<'_>, offset: u64, address: u64) -> Option<Self> {
        let [size, parent, start, len] = window.record::<[I32<Le>; 4]>(offset)?.map(|field| field.get(Le));
        let start = address.wrapping_add(8).wrapping_add_signed(start.into());
        Some(Self {
            size: u64::try_from(size).ok().filter(|&size| size > 0)? + 4,
            common: offset.wrapping_add(4).wrapping_sub(parent.cast_unsigned().into()),
            function: (parent != 0).then_some((start, len.cast_unsigned().into())),
        })
    }
}
