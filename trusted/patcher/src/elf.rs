//! The headers of an ELF file.

use alloc::vec::Vec;
use core::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64};

use crate::window::{File, span};

/// Linkers make about a dozen.
const MAX_SEGMENTS: u16 = 64;

/// An x86-64 ELF file. Nothing in its headers has been checked.
pub struct Elf<'a> {
    pub file: File<'a>,
    header: FileHeader64<Le>,
    segments: Vec<ProgramHeader64<Le>>,
}

impl<'a> Elf<'a> {
    pub fn read(file: File<'a>) -> Option<Self> {
        let header: FileHeader64<Le> = file.window().record(0)?;
        let ours = header.e_ident.magic == elf::ELFMAG
            && header.e_ident.class == elf::ELFCLASS64
            && header.e_machine.get(Le) == elf::EM_X86_64
            && header.e_phnum.get(Le) <= MAX_SEGMENTS;
        let table = array::<ProgramHeader64<Le>>(header.e_phoff.get(Le), header.e_phnum.get(Le));
        ours.then(|| Self { file, header, segments: file.table(table).collect() })
    }

    /// The largest part of `mapped` that lies in the file and in one segment of read-only code.
    pub fn text(&self, mapped: &Range<u64>) -> Option<Range<u64>> {
        self.segments(elf::PT_LOAD)
            .filter(|segment| segment.p_flags.get(Le) & (elf::PF_X | elf::PF_W) == elf::PF_X)
            .map(segment_offsets)
            .map(|code| code.start.max(mapped.start)..code.end.min(mapped.end).min(self.file.len))
            .filter(|code| !code.is_empty())
            .max_by_key(|code| code.end - code.start)
    }

    /// Whether the dynamic linker will write to the code. It would miss the copies in the stubs.
    pub fn relocates_text(&self) -> bool {
        self.segments(elf::PT_DYNAMIC).take(1).flat_map(|segment| self.file.table(segment_offsets(segment))).any(
            |entry: Dyn64<Le>| match entry.d_tag.get(Le) {
                elf::DT_TEXTREL => true,
                elf::DT_FLAGS => entry.d_val.get(Le) & elf::DF_TEXTREL.0 != 0,
                _ => false,
            },
        )
    }

    /// The offset that is loaded at `address`.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr.get(Le)).filter(|&at| at < segment.p_filesz.get(Le))?;
            segment.p_offset.get(Le).checked_add(inside)
        })
    }

    pub fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<Le>> {
        self.segments.iter().filter(move |segment| segment.p_type.get(Le) == kind)
    }

    pub fn sections(&self) -> impl Iterator<Item = SectionHeader64<Le>> {
        self.file.table(array::<SectionHeader64<Le>>(self.header.e_shoff.get(Le), self.header.e_shnum.get(Le)))
    }

    /// The section with this name, which ends with its NUL.
    pub fn section_named(&self, name: &[u8]) -> Option<SectionHeader64<Le>> {
        let index = self.header.e_shstrndx.get(Le).0;
        let names = self.sections().nth(index.into())?.sh_offset.get(Le);
        let mut window = self.file.window();
        self.sections()
            .find(|section| window.get(names.saturating_add(section.sh_name.get(Le).into()), name.len()) == Some(name))
    }
}

pub fn segment_offsets(segment: &ProgramHeader64<Le>) -> Range<u64> {
    span(segment.p_offset.get(Le), segment.p_filesz.get(Le))
}

pub fn section_offsets(section: &SectionHeader64<Le>) -> Range<u64> {
    span(section.sh_offset.get(Le), section.sh_size.get(Le))
}

fn array<T>(start: u64, count: u16) -> Range<u64> {
    span(start, u64::from(count) * size_of::<T>() as u64)
}
