//! Reads a program or a library as the loader does: by its program headers alone.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cloister_abi::PAGE_SIZE;
use cloister_domain_abi::{GUEST, MAX_PIECE_SIZE, Note, NoteError};
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

type Header = ProgramHeader64<Le>;

const PAGE: u64 = PAGE_SIZE as u64;
/// The most that is read of the program headers, as on Linux, and of a segment of notes.
const MAX_TABLE: usize = 65536;
/// Above any address that a program can have.
const ADDRESS_LIMIT: u64 = 1 << 47;

/// Why a file cannot be loaded as a domain.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not an x86-64 program or shared library; name one that `cloister cc` has linked")]
    NotProgram,
    #[error("it is damaged ({0}); copy or build it again")]
    Damaged(&'static str),
    #[error("{0}; build it again with this release's `cloister cc`")]
    Note(#[from] NoteError),
    #[error("it is an ordinary binary, with no domain note; build it with `cloister cc`")]
    Ordinary,
    #[error("{0}; link it with `cloister cc`, and with no linker script of your own")]
    Layout(&'static str),
}

/// An x86-64 ELF file that is linked.
pub struct Program {
    file: File,
    size: u64,
    is_relocatable: bool,
    headers: Vec<Header>,
}

/// The whole pages of an executable segment.
pub struct Piece {
    /// Where they go, before any relocation.
    pub address: u64,
    pub file_offset: u64,
    pub bytes: Vec<u8>,
}

/// Whether `path` is a regular file that starts as programs and their libraries do.
pub fn is_program(path: &Path) -> bool {
    let mut start = [0; elf::ELFMAG.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == elf::ELFMAG
}

impl Program {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        // Opening a pipe could wait for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file").into());
        }
        let mut program =
            Self { file: File::open(path)?, size: metadata.len(), is_relocatable: false, headers: Vec::new() };
        let start = program.read(0, size_of::<FileHeader64<Le>>())?;
        let (header, _): (&FileHeader64<Le>, _) = object::from_bytes(&start).or(Err(Fault::NotProgram))?;
        let kind = (header.e_ident.magic, header.e_ident.class, header.e_ident.data, header.e_machine(Le));
        let is_linked = matches!(header.e_type(Le), elf::ET_EXEC | elf::ET_DYN);
        if !is_linked || kind != (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EM_X86_64) {
            return Err(Fault::NotProgram);
        }
        let length = usize::from(header.e_phnum.get(Le)) * size_of::<Header>();
        if usize::from(header.e_phentsize(Le)) != size_of::<Header>() || length > MAX_TABLE {
            return Err(Fault::Damaged("its program headers have the wrong size"));
        }
        program.check_within(header.e_phoff(Le), length as u64)?;
        let table = program.read(header.e_phoff(Le), length)?;
        program.is_relocatable = header.e_type(Le) == elf::ET_DYN;
        program.headers = object::slice_from_all_bytes(&table).unwrap_or_default().to_vec();
        Ok(program)
    }

    /// Whether a dynamic linker starts it.
    pub fn has_interpreter(&self) -> bool {
        self.headers.iter().any(|header| header.p_type(Le) == elf::PT_INTERP)
    }

    /// What it says of itself, if it is a domain binary.
    pub fn note(&self) -> Result<Option<Note>, Fault> {
        for header in self.headers.iter().filter(|header| header.p_type(Le) == elf::PT_NOTE) {
            let length = usize::try_from(header.p_filesz(Le)).map_or(MAX_TABLE, |length| length.min(MAX_TABLE));
            if let Some(note) = Note::find(&self.read(header.p_offset(Le), length)?, header.p_align(Le))? {
                return Ok(Some(note));
            }
        }
        Ok(None)
    }

    /// Checks that its segments can be mapped in a slot, and then reads each piece of code when it is asked for.
    pub fn pieces(&self) -> Result<impl Iterator<Item = Result<Piece, Fault>>, Fault> {
        let is_loaded = |it: &&Header| it.p_type(Le) == elf::PT_LOAD && it.p_memsz(Le) | it.p_filesz(Le) != 0;
        let mut segments: Vec<_> = self.headers.iter().filter(is_loaded).collect();
        segments.iter().try_for_each(|segment| self.check_segment(segment))?;
        segments.sort_by_key(|segment| segment.p_vaddr(Le));
        let lowest = pages(segments.first().ok_or(Fault::Damaged("it has nothing to load"))?).0;
        let highest = segments.iter().map(|segment| pages(segment).1).fold(lowest, u64::max);
        let start = if self.is_relocatable { GUEST.start as u64 } else { lowest };
        if start < GUEST.start as u64 || start + (highest - lowest) > GUEST.end as u64 {
            return Err(Fault::Layout("it does not fit in a domain's 4 GiB"));
        }
        for (index, earlier) in segments.iter().enumerate() {
            let mut sharers = segments[index + 1..].iter().take_while(|later| pages(later).0 < pages(earlier).1);
            if sharers.any(|later| is_code(earlier) || is_code(later)) {
                return Err(Fault::Layout("its code shares a page with another segment"));
            }
        }
        segments.retain(|segment| is_code(segment));
        Ok(segments.into_iter().map(|segment| {
            let ((address, end), file_offset) = (pages(segment), segment.p_offset(Le) / PAGE * PAGE);
            let length = usize::try_from(end - address).ok().filter(|&length| length <= MAX_PIECE_SIZE);
            let length = length.ok_or(Fault::Layout("a segment of its code is larger than 256 MiB"))?;
            Ok(Piece { address, file_offset, bytes: self.read(file_offset, length)? })
        }))
    }

    fn check_segment(&self, segment: &Header) -> Result<(), Fault> {
        let (address, length, present) = (segment.p_vaddr(Le), segment.p_memsz(Le), segment.p_filesz(Le));
        if address.checked_add(length).is_none_or(|end| end >= ADDRESS_LIMIT) {
            return Err(Fault::Damaged("a segment is out of range"));
        }
        if present > length || (present != 0 && segment.p_offset(Le) % PAGE != address % PAGE) {
            return Err(Fault::Damaged("a segment does not match its contents"));
        }
        if is_code(segment) && (segment.p_flags(Le).contains(elf::PF_W) || present != length) {
            return Err(Fault::Layout("some of its code is writable"));
        }
        if present == 0 { Ok(()) } else { self.check_within(segment.p_offset(Le), present) }
    }

    fn check_within(&self, offset: u64, length: u64) -> Result<(), Fault> {
        let is_within = offset.checked_add(length).is_some_and(|end| end <= self.size);
        if is_within { Ok(()) } else { Err(Fault::Damaged("it ends too soon")) }
    }

    /// As in a mapping, there are zeros past the end of the file.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let present = usize::try_from(self.size.saturating_sub(offset)).map_or(length, |rest| rest.min(length));
        self.file.read_exact_at(&mut bytes[..present], offset)?;
        Ok(bytes)
    }
}

fn is_code(segment: &Header) -> bool {
    segment.p_flags(Le).contains(elf::PF_X)
}

/// The start and the end of the pages of a segment that has been checked.
fn pages(segment: &Header) -> (u64, u64) {
    (segment.p_vaddr(Le) / PAGE * PAGE, (segment.p_vaddr(Le) + segment.p_memsz(Le)).next_multiple_of(PAGE))
}
