//! Reading and checking an ELF program's headers.

use core::ops::Range;

use cloister_domain_abi::{DYNAMIC_LOADER, Note, NoteError};
use cloister_platform::{Protection, SpaceKind};
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};

use crate::memory::{Read, page_down, page_up};
use crate::prelude::*;

/// The size of one program header.
pub const HEADER_SIZE: usize = size_of::<ProgramHeader64<Le>>();
/// Linux's limit on the size of their table.
const MAX_TABLE: usize = 65536;
/// How much of a segment of notes is searched.
const MAX_NOTES: u64 = 65536;
/// Above any address that x86-64 Linux gives a program, and low enough that sums of addresses cannot overflow.
const ADDRESS_LIMIT: usize = 1 << 47;

/// Why a file is not a program that can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ElfError {
    #[error("it is neither an ELF program nor a script; if it is a script, start it with a #! line")]
    NotElf,
    #[error("the ELF file is truncated; copy or build it again")]
    Truncated,
    #[error("it is an ELF file for another machine; Cloister runs 64-bit x86-64 programs")]
    Foreign,
    #[error("it is an ELF object or core file, not a program; link it first")]
    NotProgram,
    #[error("the ELF file is damaged ({0}); copy or build it again")]
    Malformed(&'static str),
    #[error("{0}; build it again with this Cloister's `cloister cc`")]
    Note(NoteError),
    #[error("reading it failed with {0}")]
    Unreadable(Errno),
}

/// A part of the program to load. Its addresses are below [`ADDRESS_LIMIT`], and its contents lie within the file.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Where it goes, before any relocation.
    pub addresses: Range<usize>,
    /// Where its contents are in the file. They are congruent with `addresses`, and no longer.
    pub contents: Range<u64>,
    pub protection: Protection,
}

/// The checked headers of a program. They prove nothing about its code.
#[derive(Clone, Debug)]
pub struct Elf {
    /// Whether it can be loaded at any address.
    pub relocatable: bool,
    pub entry: usize,
    /// At least one.
    pub segments: Vec<Segment>,
    /// The pages from the first segment to the last.
    pub span: Range<usize>,
    /// A power of two, and at least a page.
    pub alignment: usize,
    /// Where its program headers are loaded, and how many there are.
    pub headers: (usize, usize),
    /// The path of its dynamic linker.
    pub interpreter: Option<Vec<u8>>,
    pub executable_stack: bool,
    /// Whether it says that it is for a domain.
    is_domain: bool,
}

impl Segment {
    /// The pages that it lies in.
    pub fn pages(&self) -> Range<usize> {
        page_down(self.addresses.start)..self.addresses.end.next_multiple_of(PAGE_SIZE)
    }

    /// The offset and the length of the file's pages that hold its contents.
    pub fn file_pages(&self) -> (u64, usize) {
        let start = page_down(self.contents.start.widen());
        (start as u64, self.contents.end.widen().next_multiple_of(PAGE_SIZE) - start)
    }

    /// Whether some of it is both writable and executable. As on Linux, pages past its contents are always writable.
    pub fn is_writable_code(&self) -> bool {
        let contents_end = self.addresses.start + (self.contents.end - self.contents.start).widen();
        let has_zeros = self.contents.is_empty() || page_up(contents_end) < Some(self.addresses.end);
        self.protection.contains(Protection::EXECUTE) && (self.protection.contains(Protection::WRITE) || has_zeros)
    }
}

fn read_exact(read: Read<'_>, size: u64, offset: u64, length: usize) -> Result<Vec<u8>, ElfError> {
    if offset > size {
        return Err(ElfError::Truncated);
    }
    let mut bytes = vec![0; length];
    let count = read(offset, &mut bytes).map_err(ElfError::Unreadable)?;
    if count == length { Ok(bytes) } else { Err(ElfError::Truncated) }
}

fn check(condition: bool, fault: &'static str) -> Result<(), ElfError> {
    if condition { Ok(()) } else { Err(ElfError::Malformed(fault)) }
}

impl Elf {
    /// Checks a file of `size` bytes that begins with `start`.
    pub fn parse(start: &[u8], size: u64, read: Read<'_>) -> Result<Self, ElfError> {
        let header = file_header(start)?;
        let (table_offset, count) = (header.e_phoff.get(Le), usize::from(header.e_phnum.get(Le)));
        check(usize::from(header.e_phentsize.get(Le)) == HEADER_SIZE, "its program headers have the wrong size")?;
        check(count * HEADER_SIZE <= MAX_TABLE, "it has too many program headers")?;
        let table = read_exact(read, size, table_offset, count * HEADER_SIZE)?;
        let table: &[ProgramHeader64<Le>] = object::slice_from_all_bytes(&table).map_err(|()| ElfError::Truncated)?;
        let of_type = |kind| table.iter().filter(move |header| header.p_type.get(Le) == kind);

        let loads = || of_type(elf::PT_LOAD).filter(|load| load.p_memsz.get(Le) | load.p_filesz.get(Le) != 0);
        let segments = loads().map(|load| segment(load, size)).collect::<Result<Vec<_>, _>>()?;
        let lowest = segments.iter().map(|segment| page_down(segment.addresses.start)).min();
        let highest = segments.iter().filter_map(|segment| page_up(segment.addresses.end)).max();
        let (lowest, highest) = lowest.zip(highest).ok_or(ElfError::Malformed("it has nothing to load"))?;
        let alignments = loads().map(|load| load.p_align.get(Le).widen());
        let holder = segments.iter().find(|segment| segment.contents.contains(&table_offset));
        let entry = header.e_entry.get(Le).widen();
        check(entry < ADDRESS_LIMIT, "its entry point is out of range")?;
        let note = of_type(elf::PT_NOTE).find_map(|notes| domain_note(notes, size, read).transpose()).transpose()?;
        let interpreter = match note {
            // A domain's `PT_INTERP` is for Linux, and leads back to Cloister.
            Some(note) => note.needs_loader.then(|| DYNAMIC_LOADER.into()),
            None => of_type(elf::PT_INTERP).next().map(|header| interpreter(header, size, read)).transpose()?,
        };
        Ok(Self {
            relocatable: header.e_type.get(Le) == elf::ET_DYN,
            entry,
            span: lowest..highest,
            alignment: alignments.filter(|&size| size.is_power_of_two() && size <= 1 << 30).fold(PAGE_SIZE, usize::max),
            headers: (holder.map_or(0, |it| it.addresses.start + (table_offset - it.contents.start).widen()), count),
            interpreter,
            is_domain: note.is_some(),
            executable_stack: of_type(elf::PT_GNU_STACK).any(|stack| protection(stack).contains(Protection::EXECUTE)),
            segments,
        })
    }

    /// The kind of address space that it asks for.
    pub fn kind(&self) -> SpaceKind {
        if self.is_domain { SpaceKind::Domain } else { SpaceKind::Ordinary }
    }
}

fn file_header(start: &[u8]) -> Result<&FileHeader64<Le>, ElfError> {
    if !start.starts_with(&elf::ELFMAG) {
        return Err(ElfError::NotElf);
    }
    let (header, _): (&FileHeader64<Le>, _) = object::from_bytes(start).map_err(|()| ElfError::Truncated)?;
    let machine = (header.e_ident.class, header.e_ident.data, header.e_machine.get(Le));
    match header.e_type.get(Le) {
        _ if machine != (elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EM_X86_64) => Err(ElfError::Foreign),
        elf::ET_EXEC | elf::ET_DYN => Ok(header),
        _ => Err(ElfError::NotProgram),
    }
}

fn protection(header: &ProgramHeader64<Le>) -> Protection {
    let pairs = [(elf::PF_R, Protection::READ), (elf::PF_W, Protection::WRITE), (elf::PF_X, Protection::EXECUTE)];
    pairs.into_iter().filter(|&(flag, _)| header.p_flags.get(Le) & flag == flag).map(|(_, allowed)| allowed).collect()
}

fn segment(header: &ProgramHeader64<Le>, size: u64) -> Result<Segment, ElfError> {
    let (start, length) = (header.p_vaddr.get(Le).widen(), header.p_memsz.get(Le).widen());
    let (offset, present) = (header.p_offset.get(Le), header.p_filesz.get(Le));
    check(start.checked_add(length).is_some_and(|end| end < ADDRESS_LIMIT), "a segment is out of range")?;
    check(present.widen() <= length, "a segment is shorter than its contents")?;
    let contents = if present == 0 {
        0..0
    } else {
        check(offset.widen() % PAGE_SIZE == start % PAGE_SIZE, "a segment is misaligned")?;
        offset..offset.checked_add(present).filter(|&end| end <= size).ok_or(ElfError::Truncated)?
    };
    Ok(Segment { addresses: start..start + length, contents, protection: protection(header) })
}

fn domain_note(header: &ProgramHeader64<Le>, size: u64, read: Read<'_>) -> Result<Option<Note>, ElfError> {
    match read_exact(read, size, header.p_offset.get(Le), header.p_filesz.get(Le).min(MAX_NOTES).widen()) {
        // Linux runs a program whose notes are missing.
        Err(ElfError::Truncated) => Ok(None),
        notes => Note::find(&notes?, header.p_align.get(Le)).map_err(ElfError::Note),
    }
}

fn interpreter(header: &ProgramHeader64<Le>, size: u64, read: Read<'_>) -> Result<Vec<u8>, ElfError> {
    const FAULT: &str = "its dynamic linker's name is malformed";
    let length = header.p_filesz.get(Le).widen();
    check((2..=linux::PATH_MAX.widen()).contains(&length), FAULT)?;
    let bytes = read_exact(read, size, header.p_offset.get(Le), length)?;
    check(bytes.last() == Some(&0), FAULT)?;
    Ok(bytes.into_iter().take_while(|&byte| byte != 0).collect())
}
