//! The file that the cell executes.
//!
//! An image is part of the command's own file, where Linux cannot execute it. Copying it out would take a quarter of a short
//! run, and megabytes that no two runs share. So the copy leaves out all but the last segment, and starts with a few
//! instructions that map the others from the command's file and close it.

use std::arch::global_asm;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use cloister_abi::PAGE_SIZE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Le, U32, U64, bytes_of, bytes_of_slice};
use rustix::io::{FdFlags, fcntl_setfd};
use zerocopy::{Immutable, IntoBytes};

use crate::sys;

const PAGE: u64 = PAGE_SIZE as u64;

/// An image, ready to be executed.
pub(crate) struct Executable {
    copy: File,
    /// The command's file, if the copy leaves anything out.
    command: Option<File>,
}

impl Executable {
    /// The copy is whole unless `image` starts a page of the command's file, and that can be read.
    pub fn new(image: &[u8]) -> io::Result<Self> {
        let (copy, source) = (File::from(sys::executable_memory_file()?), find_in_command(image));
        match &source {
            Some((command, offset)) => write_hollow(&copy, image, command, *offset)?,
            None => copy.write_all_at(image, 0)?,
        }
        Ok(Self { copy, command: source.map(|(command, _)| command) })
    }

    /// Lets it keep what it needs when the calling process executes it, and gives the descriptor for that.
    pub fn prepare(&self) -> io::Result<RawFd> {
        self.command.iter().try_for_each(|command| fcntl_setfd(command, FdFlags::empty()))?;
        Ok(self.copy.as_raw_fd())
    }
}

/// The command's file, and where `image` is in it.
fn find_in_command(image: &[u8]) -> Option<(File, u64)> {
    let offset = offset_in_program(image.as_ptr().addr() as u64).filter(|offset| offset.is_multiple_of(PAGE))?;
    let (command, mut first_page) = (File::open("/proc/self/exe").ok()?, [0; PAGE_SIZE]);
    // It is another file if the command was started by way of the dynamic linker.
    command.read_exact_at(&mut first_page, offset).ok()?;
    image.starts_with(&first_page).then_some((command, offset))
}

/// Where in this program's file the byte at `address` comes from.
fn offset_in_program(address: u64) -> Option<u64> {
    extern "C" fn keep_first(object: *mut libc::dl_phdr_info, _: usize, first: *mut c_void) -> c_int {
        // SAFETY: libc gives a valid description, and `first` is the variable below.
        unsafe { *first.cast() = Some(*object) };
        1
    }
    let mut first = None::<libc::dl_phdr_info>;
    // SAFETY: The callback only writes to `first`.
    unsafe { libc::dl_iterate_phdr(Some(keep_first), (&raw mut first).cast()) };
    let program = first?;
    // SAFETY: The first object is the program, whose headers stay mapped.
    let segments = unsafe { std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into()) };
    segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD).find_map(|segment| {
        let within = address.checked_sub(program.dlpi_addr + segment.p_vaddr)?;
        (within < segment.p_filesz).then_some(segment.p_offset + within)
    })
}

/// What follows the loader's code. Addresses are those in the image's headers.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Orders {
    own_address: u64,
    entry: u64,
    command: u64,
}

/// One of the mappings that follow the [`Orders`]. An empty one ends them.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Piece {
    address: u64,
    length: u64,
    protection: u64,
    offset: u64,
}

impl Piece {
    /// A segment of the image that lies at `offset` in the command's file.
    fn of(segment: &ProgramHeader64<Le>, offset: u64) -> Self {
        let (address, (start, length)) = (segment.p_vaddr(Le), segment.file_range(Le));
        let rights = [(elf::PF_R, libc::PROT_READ), (elf::PF_W, libc::PROT_WRITE), (elf::PF_X, libc::PROT_EXEC)];
        let rights = rights.into_iter().filter(|&(flag, _)| segment.p_flags(Le).contains(flag));
        let (lead, protection) = (address % PAGE, rights.map(|(_, right)| u64::from(right.unsigned_abs())).sum());
        Self { address: address - lead, length: length + lead, protection, offset: offset + start - lead }
    }
}

/// Writes the last segment of `image`, to which Linux adds the zeroed statics, and after its end a page with the loader.
/// `offset` is its place in `command`.
fn write_hollow(copy: &File, image: &[u8], command: &File, offset: u64) -> io::Result<()> {
    let header = FileHeader64::<Le>::parse(image).map_err(io::Error::other)?;
    let segments = header.program_headers(Le, image).map_err(io::Error::other)?;
    let mut loaded = segments.iter().filter(|segment| segment.p_type(Le) == elf::PT_LOAD);
    let last = loaded.next_back().ok_or(io::ErrorKind::InvalidData)?;
    copy.write_all_at(last.data(Le, image).map_err(|()| io::ErrorKind::InvalidData)?, last.p_offset(Le))?;
    let pieces = Vec::from_iter(loaded.map(|segment| Piece::of(segment, offset)).chain([Piece::default()]));
    let end = last.p_vaddr(Le) + last.p_memsz(Le);

    let (place, address) = ((image.len() as u64).next_multiple_of(PAGE), end.next_multiple_of(PAGE));
    let (own_address, command) = (address + loader().len() as u64, command.as_raw_fd().unsigned_abs().into());
    let orders = Orders { own_address, entry: header.e_entry(Le), command };
    let page = [loader(), orders.as_bytes(), pieces.as_bytes()].concat();
    copy.write_all_at(&page, place)?;

    let [p_offset, p_vaddr, p_filesz, p_align] = [place, address, page.len() as u64, PAGE].map(|it| U64::new(Le, it));
    let (p_type, p_flags) = (U32::new(Le, elf::PT_LOAD), U32::new(Le, elf::PF_R | elf::PF_X));
    let own =
        ProgramHeader64 { p_type, p_flags, p_offset, p_vaddr, p_paddr: p_vaddr, p_filesz, p_memsz: p_filesz, p_align };
    let mut header = FileHeader64 { e_shoff: U64::default(), e_shnum: Default::default(), ..*header };
    header.e_entry.set(Le, address);
    header.e_phoff.set(Le, size_of_val(&header) as u64);
    header.e_phnum.set(Le, header.e_phnum.get(Le) + 1);
    copy.write_all_at(&[bytes_of(&header), bytes_of_slice(segments), bytes_of(&own)].concat(), 0)
}

global_asm!(
    ".pushsection .rodata",
    ".globl cloister_loader, cloister_loader_end",
    ".hidden cloister_loader, cloister_loader_end",
    "cloister_loader:",
    "    lea rbp, [rip + 5f]",
    // What Linux has added to every address.
    "    mov rbx, rbp",
    "    sub rbx, [rbp]",
    "    lea r12, [rbp + {ORDERS}]",
    "    mov r8, [rbp + 16]",
    "    mov r10d, {MAP_FLAGS}",
    "2:  mov rsi, [r12 + 8]",
    "    test rsi, rsi",
    "    jz 3f",
    "    mov rdi, [r12]",
    "    add rdi, rbx",
    "    mov rdx, [r12 + 16]",
    "    mov r9, [r12 + 24]",
    "    add r12, {PIECE}",
    "    mov eax, {MMAP}",
    "    syscall",
    "    cmp rax, rdi",
    "    je 2b",
    "    mov edi, 2",
    "    lea rsi, [rip + 4f]",
    "    lea rdx, [rip + 5f]",
    "    sub rdx, rsi",
    "    mov eax, {WRITE}",
    "    syscall",
    "    mov edi, {FAILED}",
    "    mov eax, {EXIT}",
    "    syscall",
    "3:  mov rdi, r8",
    "    mov eax, {CLOSE}",
    "    syscall",
    "    add rbx, [rbp + 8]",
    "    jmp rbx",
    "4:  .ascii \"cloister: cannot map the kernel from the command's file; check `ulimit -v` and the audit log\\n\"",
    "5:",
    "cloister_loader_end:",
    ".popsection",
    ORDERS = const size_of::<Orders>(),
    PIECE = const size_of::<Piece>(),
    MAP_FLAGS = const libc::MAP_PRIVATE | libc::MAP_FIXED,
    MMAP = const libc::SYS_mmap,
    WRITE = const libc::SYS_write,
    CLOSE = const libc::SYS_close,
    EXIT = const libc::SYS_exit_group,
    FAILED = const cloister_boot::STATUS_FAILED,
);

fn loader() -> &'static [u8] {
    unsafe extern "C" {
        static cloister_loader: u8;
        static cloister_loader_end: u8;
    }
    let (start, end) = (&raw const cloister_loader, &raw const cloister_loader_end);
    // SAFETY: The labels lie around the bytes above, which are read-only.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}
