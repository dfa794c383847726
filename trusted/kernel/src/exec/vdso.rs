//! The vDSO: a one-page shared library whose functions each make one system call.
//!
//! Programs that find one use it for the clocks, and so reach the gate even if their own code could not be patched.
//! Where the host's own functions are within reach, the host's clocks are read with no system call at all.

use cloister_platform::{GATE_FLAG, GATE_JUMP, Platform};
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64, SymbolInfo, SymbolSection};
use object::{I64, LittleEndian as Le, Pod, U16, U32, U64, bytes_of};

use crate::memory::Text;
use crate::prelude::*;

const FUNCTIONS: [(&str, u32); 5] = [
    ("__vdso_clock_gettime", linux::__NR_clock_gettime),
    ("__vdso_clock_getres", linux::__NR_clock_getres),
    ("__vdso_gettimeofday", linux::__NR_gettimeofday),
    ("__vdso_time", linux::__NR_time),
    ("__vdso_getcpu", linux::__NR_getcpu),
];

/// The library's own name, which is version 1, and the version of every function.
const VERSION_NAMES: [&str; 2] = ["linux-vdso.so.1", "LINUX_2.6"];
const LAST_VERSION: u16 = 2;

/// Where each part lies. The file is loaded whole, so these are both offsets and addresses.
const SEGMENTS: u16 = 0x40;
const DYNAMIC: u16 = 0x100;
const HASH: u16 = 0x200;
const VERSIONS: u16 = 0x240;
const SYMBOL_VERSIONS: u16 = 0x2c0;
const SYMBOLS: u16 = 0x300;
const NAMES: u16 = 0x400;
const UNWIND: u16 = 0x500;
const CODE: u16 = 0x600;
const FUNCTION_SIZE: u16 = 128;
const END: u16 = 0x900;

/// Makes the vDSO in both its forms.
pub fn build(platform: &'static dyn Platform) -> Result<Text> {
    let hosts = FUNCTIONS.map(|(name, _)| platform.host_function(name));
    Text::from_forms(platform, image(hosts, false), &image(hosts, true))
}

/// Code that calls the `host`'s function where that gives what the system call would, and otherwise falls through. Unless it
/// `is_taken`, it always falls through.
fn shortcut(number: u32, host: usize, is_taken: bool) -> Option<Vec<u8>> {
    const CLOCKS: u32 = 1 << linux::CLOCK_REALTIME
        | 1 << linux::CLOCK_MONOTONIC
        | 1 << linux::CLOCK_REALTIME_COARSE
        | 1 << linux::CLOCK_MONOTONIC_COARSE;
    const NOP: [u8; 2] = [0x66, 0x90];
    let [jmp, ja, jnc, jnz] = [0xeb, 0x77, 0x73, 0x75];
    // A branch over `rest`, and `rest`.
    let skip = |branch: u8, rest: &[u8]| Some([&[branch, rest.len().try_into().ok()?], rest].concat());

    // An unwinder knows nothing of the host's code, so an interrupt waits until here. Any system call attends to it.
    let mut attend = function(linux::__NR_getpid, true);
    let ret = attend.pop()?;
    // `mov rax, host; call rax; cmp byte gs:[GATE_FLAG], 0; jnz +1; ret; mov edx, eax; ...; mov eax, edx; ret`.
    let after = [0xff, 0xd0, 0x65, 0x80, 0x3c, 0x25, GATE_FLAG, 0, 0, 0, 0, jnz, 1, ret, 0x89, 0xc2];
    let call = [&[0x48, 0xb8][..], host.as_bytes(), &after, &attend, &[0x89, 0xd0, ret]].concat();
    let choice = match number {
        // `cmp edi, 31; ja past; mov eax, CLOCKS; bt eax, edi; jnc past`.
        linux::__NR_clock_gettime => {
            let known = [&[0xb8][..], CLOCKS.as_bytes(), &[0x0f, 0xa3, 0xf8], &skip(jnc, &call)?].concat();
            [vec![0x83, 0xff, 31], skip(ja, &known)?].concat()
        }
        // `test rsi, rsi; jnz past`, since the host's time zone is not ours.
        linux::__NR_gettimeofday => [vec![0x48, 0x85, 0xf6], skip(jnz, &call)?].concat(),
        _ => return None,
    };
    if is_taken { Some([&NOP, &choice[..]].concat()) } else { skip(jmp, &choice) }
}

/// A function that makes a system call with the arguments it was given. None has a fourth, which would be in `rcx`.
fn function(number: u32, through_gate: bool) -> Vec<u8> {
    const MOV_EAX: [u8; 1] = [0xb8];
    /// `lea rcx, [rip + 10]`: past the jump and the `syscall`.
    const LEA_RCX: [u8; 7] = [0x48, 0x8d, 0x0d, 10, 0, 0, 0];
    const NOP_8: [u8; 8] = [0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
    const SYSCALL_RET: [u8; 3] = [0x0f, 0x05, 0xc3];
    [&MOV_EAX[..], &number.to_le_bytes(), &LEA_RCX, if through_gate { &GATE_JUMP } else { &NOP_8 }, &SYSCALL_RET]
        .concat()
}

/// The size of a record, all of which are small.
fn size<T>() -> u16 {
    u16::try_from(size_of::<T>()).unwrap_or(u16::MAX)
}

fn record<T: Pod>(fill: impl FnOnce(&mut T)) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<T>()];
    if let Ok((record, _)) = object::from_bytes_mut(&mut bytes) {
        fill(record);
    }
    bytes
}

fn image(hosts: [Option<usize>; FUNCTIONS.len()], through_gate: bool) -> Vec<u8> {
    let mut image = vec![0; END.into()];
    let mut put = |offset: u16, bytes: &[u8]| image[offset.into()..][..bytes.len()].copy_from_slice(bytes);

    let (mut names, mut versions) = (vec![0], Vec::new());
    for (index, name) in (1..).zip(VERSION_NAMES) {
        versions.extend(version(index, name, u32::try_from(names.len()).unwrap_or(0)));
        names.extend(name.bytes().chain([0]));
    }
    put(VERSIONS, &versions);
    // One bucket, whose chain runs through every symbol. Symbol 0 is the null symbol, which ends a chain.
    let mut chain = vec![0];
    for (index, ((name, number), host)) in (1..).zip(FUNCTIONS.into_iter().zip(hosts)) {
        let address = CODE + index * FUNCTION_SIZE;
        let shortcut = host.and_then(|host| shortcut(number, host, through_gate)).unwrap_or_default();
        put(address, &[shortcut, function(number, through_gate)].concat());
        let symbol = record(|symbol: &mut Sym64<Le>| {
            symbol.st_name.set(Le, u32::try_from(names.len()).unwrap_or(0));
            symbol.st_info = SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC);
            // Any section but "undefined" and "absolute" will do.
            symbol.st_shndx.set(Le, SymbolSection(1));
            symbol.st_value.set(Le, address.into());
            symbol.st_size.set(Le, FUNCTION_SIZE.into());
        });
        put(SYMBOLS + index * size::<Sym64<Le>>(), &symbol);
        put(SYMBOL_VERSIONS + index * size::<u16>(), LAST_VERSION.as_bytes());
        names.extend(name.bytes().chain([0]));
        chain.push(u32::from(index) - 1);
    }
    let symbols = u32::try_from(chain.len()).unwrap_or(1);
    put(HASH, [[1, symbols, symbols - 1].as_slice(), &chain].concat().as_bytes());
    put(NAMES, &names);

    let dynamic = [
        (elf::DT_SONAME, 1),
        (elf::DT_HASH, HASH),
        (elf::DT_SYMTAB, SYMBOLS),
        (elf::DT_SYMENT, size::<Sym64<Le>>()),
        (elf::DT_STRTAB, NAMES),
        (elf::DT_STRSZ, UNWIND - NAMES),
        (elf::DT_VERDEF, VERSIONS),
        (elf::DT_VERDEFNUM, LAST_VERSION),
        (elf::DT_VERSYM, SYMBOL_VERSIONS),
    ];
    for (index, (tag, value)) in (0..).zip(dynamic) {
        let entry = Dyn64 { d_tag: I64::new(Le, tag), d_val: U64::new(Le, value.into()) };
        put(DYNAMIC + index * size::<Dyn64<Le>>(), bytes_of(&entry));
    }
    put(SEGMENTS, &segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, 0, END));
    put(SEGMENTS + size::<ProgramHeader64<Le>>(), &segment(elf::PT_DYNAMIC, elf::PF_R, DYNAMIC, HASH - DYNAMIC));
    put(SEGMENTS + 2 * size::<ProgramHeader64<Le>>(), &segment(elf::PT_GNU_EH_FRAME, elf::PF_R, UNWIND, INDEX_SIZE));
    put(UNWIND, &unwind_tables());
    put(0, &file_header());
    image
}

/// An `Elf64_Verdef` and its one `Elf64_Verdaux`. Go's runtime reads these without checking that they exist.
fn version(index: u16, name: &str, name_at: u32) -> Vec<u8> {
    let (own, auxiliary) = (u32::from(size::<elf::Verdef<Le>>()), u32::from(size::<elf::Verdaux<Le>>()));
    let (revision, is_base, count) = (1, u16::from(index == 1), 1);
    let next = if index == LAST_VERSION { 0 } else { own + auxiliary };
    [[revision, is_base, index, count].as_bytes(), [elf::hash(name.as_bytes()), own, next, name_at, 0].as_bytes()]
        .concat()
}

/// The size of the `.eh_frame_hdr` below.
const INDEX_SIZE: u16 = 20;

/// `.eh_frame_hdr` and `.eh_frame`. One entry covers all the code, in which the return address is on top of the stack.
fn unwind_tables() -> Vec<u8> {
    // Its length and id; version 1 and "zR"; alignments 1 and -8; the return address is register 16; addresses are
    // relative and 32 bits; the frame is at rsp + 8, and the return address just below it; padding.
    const COMMON: [u8; 24] =
        [20, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0];
    let (common, code) = (i32::from(INDEX_SIZE), i32::from(CODE - UNWIND));
    let entry = common + 24;
    // Version 1 and three encodings, the way to `.eh_frame`, and a table of one entry.
    let index = [i32::from_le_bytes([1, 0x1b, 0x03, 0x3b]), common - 4, 1, code, entry];
    // Its length, the way back to the common part, its addresses, no instructions, and the end of the section.
    let description = [16, entry + 4 - common, code - (entry + 8), i32::from(END - CODE), 0, 0];
    [index.as_bytes(), &COMMON, description.as_bytes()].concat()
}

fn segment(kind: elf::ProgramType, flags: elf::ProgramFlags, start: u16, length: u16) -> Vec<u8> {
    record(|header: &mut ProgramHeader64<Le>| {
        (header.p_type, header.p_flags) = (U32::new(Le, kind), U32::new(Le, flags));
        [header.p_offset, header.p_vaddr, header.p_paddr] = [U64::new(Le, start.into()); 3];
        [header.p_filesz, header.p_memsz] = [U64::new(Le, length.into()); 2];
        header.p_align.set(Le, if start == 0 { PAGE_SIZE as u64 } else { 8 });
    })
}

fn file_header() -> Vec<u8> {
    record(|header: &mut FileHeader64<Le>| {
        let ident = &mut header.e_ident;
        (ident.magic, ident.class, ident.data, ident.version) =
            (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EV_CURRENT);
        (header.e_type, header.e_machine) = (U16::new(Le, elf::ET_DYN), U16::new(Le, elf::EM_X86_64));
        header.e_version.set(Le, elf::EV_CURRENT.0.into());
        header.e_ehsize.set(Le, size::<FileHeader64<Le>>());
        header.e_phoff.set(Le, SEGMENTS.into());
        header.e_phentsize.set(Le, size::<ProgramHeader64<Le>>());
        header.e_phnum.set(Le, 3);
    })
}
