//! The image's own start, with no dynamic linker and no libc.

use core::arch::global_asm;
use core::ops::Range;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_linux::errno;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap_fixed};

unsafe extern "C" {
    /// The linker puts these at the start of the image and the end of its code.
    safe static __ehdr_start: FileHeader64<Le>;
    static _etext: u8;
}

// Rust code may read a relocated pointer at any point, so the relocations are applied first. A static PIE has only the
// relative kind.
global_asm!(
    ".globl _start",
    "_start:",
    "    lea rdi, [rip + __ehdr_start]",
    "    lea rax, [rip + _DYNAMIC]",
    "2:  cmp qword ptr [rax], {DT_RELA}",
    "    cmove rsi, [rax + 8]",
    "    cmp qword ptr [rax], {DT_RELASZ}",
    "    cmove rcx, [rax + 8]",
    "    add rax, 16",
    "    cmp qword ptr [rax], 0",
    "    jne 2b",
    "    add rsi, rdi",
    "    add rcx, rsi",
    "3:  mov rax, [rsi + 16]",
    "    add rax, rdi",
    "    mov rdx, [rsi]",
    "    mov [rdi + rdx], rax",
    "    add rsi, 24",
    "    cmp rsi, rcx",
    "    jb 3b",
    "    mov rdi, rsp",
    "    call {start}",
    DT_RELA = const elf::DT_RELA.0,
    DT_RELASZ = const elf::DT_RELASZ.0,
    start = sym start,
);

/// # Safety
/// `stack` is the stack pointer that Linux started the image with.
unsafe extern "C" fn start(stack: *mut usize) -> ! {
    crate::or_fail("share the kernel's statics", share_statics());
    // SAFETY: the environment follows the count, the arguments and their null, and the auxiliary vector follows that.
    unsafe { rustix::param::init(stack.add(*stack + 2).cast()) };
    crate::main()
}

/// The addresses of the kernel's code.
pub fn code() -> Range<usize> {
    &raw const __ehdr_start as usize..&raw const _etext as usize
}

/// Moves the image's writable statics to shared memory at the same address. It runs before any is written.
fn share_statics() -> Result<(), Errno> {
    let base = code().start;
    let at = |offset: u64| usize::try_from(offset).map(|offset| base + offset).map_err(|_| Errno::ENOEXEC);
    let (table, count) = (at(__ehdr_start.e_phoff.get(Le))?, __ehdr_start.e_phnum.get(Le).into());
    // SAFETY: the linker puts the program headers in the first segment, which is read-only.
    let headers = unsafe { core::slice::from_raw_parts(table as *const ProgramHeader64<Le>, count) };
    // An earlier writable segment holds only what relocation writes.
    let data = headers.iter().rfind(|header| header.p_type.get(Le) == elf::PT_LOAD).ok_or(Errno::ENOEXEC)?;
    let offset = data.p_vaddr.get(Le);
    let start = at(offset)? / PAGE_SIZE * PAGE_SIZE;
    let (filled, length) = (at(offset + data.p_filesz.get(Le))? - start, at(offset + data.p_memsz.get(Le))? - start);

    // SAFETY: the copy holds the same bytes as the pages that it replaces. Those past `filled` are still zero, and
    // there is no other thread to write in between.
    unsafe {
        let copy = mmap_anonymous(core::ptr::null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED)
            .map_err(errno)?;
        core::ptr::copy_nonoverlapping(start as *const u8, copy.cast(), filled);
        mremap_fixed(copy, length, length, MremapFlags::MAYMOVE, start as *mut _).map(drop).map_err(errno)
    }
}
