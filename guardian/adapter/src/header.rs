//! The first page of an adapted file, which is in the clear: what Linux needs to map it, and the trampoline that starts it.

use std::ops::Range;

use cloister_guardian_format::{PAGE, Rights};
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::{LittleEndian as Le, U16, U32, U64, pod};

pub const SIZE: usize = PAGE;
/// The offset of what the trampoline points Linux to: the envelope's distance from there in memory, and its size.
pub const LAUNCH: usize = 0xf00;
/// The offset of a mark, and then of the envelope's offset in the file.
const SIGN: usize = LAUNCH + 16;
const MARK: &[u8; 8] = b"ADAPTED\0";
const CODE: usize = SIGN + 16;

const NO_GUARDIAN: &str = "this program runs only under a Guardian; see `cloister guardian run`\n";
const SYSTEM_CALL: u32 = 0xd400_0001;
const GUARDIAN_START: u32 = 0x4744;
const WRITE: u32 = 64;
const EXIT_GROUP: u32 = 94;
const SIGRETURN: u32 = 139;

/// A part of the file for Linux to map. Zeros fill the rest of its addresses.
pub struct Mapping {
    pub addresses: Range<usize>,
    pub contents: Range<usize>,
    pub rights: Rights,
}

/// The code to which a signal's handler returns. Unwinders know it by these very instructions.
pub fn signal_return() -> Vec<u8> {
    [set(8, SIGRETURN), SYSTEM_CALL].map(u32::to_le_bytes).concat()
}

/// The page that is to be at `address`.
pub fn page(relocatable: bool, address: usize, mappings: &[Mapping], envelope: &Mapping) -> Vec<u8> {
    let loads = mappings.iter().chain([envelope]).map(|mapping| {
        let flag = |right, flag| if mapping.rights.allow(right) { flag } else { elf::PF_R };
        let flags = elf::PF_R | flag(Rights::WRITE, elf::PF_W) | flag(Rights::EXECUTE, elf::PF_X);
        program_header(elf::PT_LOAD, flags, &mapping.addresses, &mapping.contents)
    });
    let stack = program_header(elf::PT_GNU_STACK, elf::PF_R | elf::PF_W, &(0..0), &(0..0));
    let headers: Vec<_> = loads.chain([stack]).collect();
    let header = file_header(relocatable, address + CODE, headers.len());

    let mut page = [pod::bytes_of(&header), pod::bytes_of_slice(&headers)].concat();
    page.resize(LAUNCH, 0);
    page.extend([envelope.addresses.start - (address + LAUNCH), envelope.contents.len()].map(word).concat());
    page.extend([*MARK, word(envelope.contents.start)].concat());
    page.extend(trampoline().map(u32::to_le_bytes).concat());
    page.extend(NO_GUARDIAN.bytes());
    page.resize(SIZE, 0);
    page
}

/// Where the envelope is in a file that starts with these bytes, if it is an adapted one.
pub fn find_envelope(start: &[u8]) -> Option<usize> {
    let offset = start.get(SIGN..)?.strip_prefix(MARK)?.first_chunk()?;
    usize::try_from(u64::from_le_bytes(*offset)).ok()
}

/// Asks Linux to hand the process to the Guardian. That call returns only if there is none.
#[expect(clippy::cast_possible_truncation, clippy::cast_possible_wrap, reason = "all are offsets in a page")]
fn trampoline() -> [u32; 11] {
    [
        point(0, LAUNCH as i32 - CODE as i32),
        set(8, GUARDIAN_START),
        SYSTEM_CALL,
        // The message follows the code.
        point(1, 8 * 4),
        set(0, 2),
        set(2, NO_GUARDIAN.len() as u32),
        set(8, WRITE),
        SYSTEM_CALL,
        set(0, 126),
        set(8, EXIT_GROUP),
        SYSTEM_CALL,
    ]
}

/// `movz`.
fn set(register: u32, value: u32) -> u32 {
    0xd280_0000 | value << 5 | register
}

/// `adr`, to a distance that is a whole number of instructions.
fn point(register: u32, distance: i32) -> u32 {
    0x1000_0000 | ((distance / 4).cast_unsigned() & 0x7_ffff) << 5 | register
}

fn word(value: usize) -> [u8; 8] {
    (value as u64).to_le_bytes()
}

fn file_header(relocatable: bool, entry: usize, count: usize) -> FileHeader64<Le> {
    let half = |value: usize| U16::new(Le, u16::try_from(value).unwrap_or(u16::MAX));
    FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(Le, if relocatable { elf::ET_DYN } else { elf::ET_EXEC }),
        e_machine: U16::new(Le, elf::EM_AARCH64),
        e_version: U32::new(Le, 1),
        e_entry: U64::new(Le, entry as u64),
        e_phoff: U64::new(Le, size_of::<FileHeader64<Le>>() as u64),
        e_shoff: U64::new(Le, 0),
        e_flags: Default::default(),
        e_ehsize: half(size_of::<FileHeader64<Le>>()),
        e_phentsize: half(size_of::<ProgramHeader64<Le>>()),
        e_phnum: half(count),
        e_shentsize: half(0),
        e_shnum: half(0),
        e_shstrndx: Default::default(),
    }
}

fn program_header(
    kind: elf::ProgramType,
    flags: elf::ProgramFlags,
    addresses: &Range<usize>,
    contents: &Range<usize>,
) -> ProgramHeader64<Le> {
    let [p_offset, p_vaddr, p_filesz, p_memsz, p_align] =
        [contents.start, addresses.start, contents.len(), addresses.len(), PAGE].map(|it| U64::new(Le, it as u64));
    let (p_type, p_flags) = (U32::new(Le, kind), U32::new(Le, flags));
    ProgramHeader64 { p_type, p_flags, p_offset, p_vaddr, p_paddr: p_vaddr, p_filesz, p_memsz, p_align }
}
