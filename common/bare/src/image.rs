//! The image itself, which is a static PIE.

use core::arch::naked_asm;
use core::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};

unsafe extern "C" {
    /// The linker puts these at the start of the image and the end of its code.
    safe static __ehdr_start: FileHeader64<Le>;
    static _etext: u8;
}

/// Applies the image's relocations. A static PIE has only the relative kind, and at least one.
///
/// It changes `rax`, `rcx`, `rdx`, `rsi`, `rdi` and the flags, and no other register.
///
/// # Safety
/// The entry point calls it before any Rust code, which may read a relocated pointer at any point.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn relocate() {
    naked_asm!(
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
    "    ret",
    DT_RELA = const elf::DT_RELA.0,
    DT_RELASZ = const elf::DT_RELASZ.0,
    )
}

/// The addresses of the image's code. The image starts where they do.
pub fn code() -> Range<usize> {
    &raw const __ehdr_start as usize..&raw const _etext as usize
}

/// The image's program headers.
pub fn headers() -> &'static [ProgramHeader64<Le>] {
    let table = code().start as u64 + __ehdr_start.e_phoff.get(Le);
    // SAFETY: the linker puts the program headers in the first segment, which is read-only.
    unsafe { core::slice::from_raw_parts(table as *const _, __ehdr_start.e_phnum.get(Le).into()) }
}
