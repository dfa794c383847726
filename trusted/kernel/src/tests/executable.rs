//! Small ELF programs, built by hand.

use cloister_domain_abi::{Note, VERSION};

use crate::prelude::*;

pub const ET_EXEC: u16 = 2;
pub const ET_DYN: u16 = 3;
const PT_LOAD: u32 = 1;
const PT_INTERP: u32 = 3;
const PT_NOTE: u32 = 4;
const PT_GNU_STACK: u32 = 0x6474_e551;

/// Where a program that is not position-independent starts.
pub const BASE: usize = 0x40_0000;
/// Its data, which lies a page on and is followed by two pages of zeros. In the file, other bytes follow it.
pub const DATA: &[u8] = b"initialised data";
pub const FILE_HEADER_SIZE: usize = 64;
/// The size of the file header and the program headers.
pub const HEADERS_SIZE: usize = FILE_HEADER_SIZE + 4 * size_of::<ProgramHeader>();

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ProgramHeader {
    kind: u32,
    flags: u32,
    offset: usize,
    addresses: [usize; 2],
    file_size: usize,
    memory_size: usize,
    alignment: usize,
}

/// A static program whose entry point is a routine.
pub fn at_fixed_address(entry: usize) -> Vec<u8> {
    build(ET_EXEC, entry, None)
}

/// A program with code, data and perhaps a dynamic linker.
pub fn build(kind: u16, entry: usize, linker: Option<&str>) -> Vec<u8> {
    let base = if kind == ET_EXEC { BASE } else { 0 };
    let header =
        |kind, flags, offset, file_size, memory_size| segment(base, (kind, flags), offset, file_size, memory_size);
    let name = format!("{}\0", linker.unwrap_or_default());
    let table = [
        header(PT_LOAD, 0b101, 0, PAGE_SIZE, PAGE_SIZE),
        header(PT_LOAD, 0b110, PAGE_SIZE, DATA.len(), DATA.len() + 2 * PAGE_SIZE),
        header(linker.map_or(0, |_| PT_INTERP), 0b100, HEADERS_SIZE, name.len(), name.len()),
        header(PT_GNU_STACK, 0b110, 0, 0, 0),
    ];
    // mov eax, 60; syscall
    let mut file = [&headers(kind, entry, &table), name.as_bytes(), b"\xb8\x3c\0\0\0\x0f\x05"].concat();
    file.resize(PAGE_SIZE, 0xcc);
    [&file, DATA, b"not loaded"].concat()
}

/// A domain binary whose entry point is a routine. After its headers come a page of [`piece`] and then its data.
pub fn domain(base: usize, entry: usize, code: &[u8], needs_loader: bool) -> Vec<u8> {
    let note = [[9, 8, Note::TYPE].as_bytes(), b"Cloister\0\0\0\0", [VERSION, needs_loader.into()].as_bytes()].concat();
    let table = [
        segment(base, (PT_LOAD, 0b100), 0, PAGE_SIZE, PAGE_SIZE),
        segment(base, (PT_LOAD, 0b101), PAGE_SIZE, PAGE_SIZE, PAGE_SIZE),
        segment(base, (PT_LOAD, 0b110), 2 * PAGE_SIZE, DATA.len(), DATA.len() + 2 * PAGE_SIZE),
        ProgramHeader { alignment: 4, ..segment(base, (PT_NOTE, 0b100), HEADERS_SIZE, note.len(), note.len()) },
    ];
    let mut file = [headers(ET_EXEC, entry, &table), note].concat();
    file.resize(PAGE_SIZE, 0);
    [&file, &piece(code), DATA, b"not loaded"].concat()
}

/// A page that starts with `code`, and goes on with `hlt`.
pub fn piece(code: &[u8]) -> Vec<u8> {
    code.iter().copied().chain([0xf4; PAGE_SIZE]).take(PAGE_SIZE).collect()
}

fn segment(
    base: usize,
    (kind, flags): (u32, u32),
    offset: usize,
    file_size: usize,
    memory_size: usize,
) -> ProgramHeader {
    ProgramHeader { kind, flags, offset, addresses: [base + offset; 2], file_size, memory_size, alignment: PAGE_SIZE }
}

fn headers(kind: u16, entry: usize, table: &[ProgramHeader; 4]) -> Vec<u8> {
    [
        &b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0"[..],
        // The type, the machine and the version.
        [kind, 62, 1, 0].as_bytes(),
        // The entry point, and the offsets of the two tables.
        [entry, FILE_HEADER_SIZE, 0].as_bytes(),
        // The flags, the header's size, then the size and count of each table's entries, and the section of names.
        [0_u16, 0, 64, 56, 4, 64, 0, 0].as_bytes(),
        table.as_bytes(),
    ]
    .concat()
}
