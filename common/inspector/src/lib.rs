//! Looks for WRPKRU in an enclave's code. See `docs/keys.md`.
//!
//! The host searches an image itself, with [`find`]. It cannot read code that the enclave makes later, so the layout adds
//! the *inspector*: a page of [`code`], two frames and a thread control structure that leads to nothing else.
//!
//! Both sides can trust it. The host supplies it and keeps the enclave from its pages. The enclave's signer measures it, and
//! it reveals one bit of a page, with no branch on what it reads.

#![no_std]

use core::arch::global_asm;
use core::mem::offset_of;

use cloister_sgx_abi::{GprSgx, Leaf, PAGE_SIZE};

/// The instruction. A prefix only comes before these bytes.
pub const WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];
/// How many of its bytes can lie in a neighbouring page.
pub const OVERHANG: usize = WRPKRU.len() - 1;
/// The inspector's frames, which lie just below its thread control structure.
pub const FRAMES: u32 = 2;

/// What the inspector leaves in `rdi`.
pub mod verdict {
    /// No WRPKRU starts at any byte.
    pub const CLEAN: usize = 0;
    /// One does.
    pub const FOUND: usize = 1;
    /// The page is not one that it may look at, or it was told to give up.
    pub const UNREAD: usize = 2;
}

/// The offset of the first WRPKRU, whether or not an instruction was meant to start there.
pub fn find(code: &[u8]) -> Option<usize> {
    code.array_windows().position(|bytes| *bytes == WRPKRU)
}

// It takes a page in `rdi`, and in `rsi` and `rdx` either zero or `OVERHANG`: how much to read before and after it. Its thread
// control structure puts the bounds of what it may read in FS and GS. It has no stack, and all its state is in registers.
global_asm!(
    ".pushsection .rodata.cloister_inspector, \"a\"",
    ".globl cloister_inspector_start, cloister_inspector_end",
    ".hidden cloister_inspector_start, cloister_inspector_end",
    "cloister_inspector_start:",
    "    xchg rbx, rcx",
    "    test eax, eax",
    "    jz 2f",
    // After a fault the host enters again, to have the search give up when it is resumed.
    "    lea rax, [rip + 4f]",
    "    mov [rcx - {SAVED_RIP}], rax",
    "    jmp 4f",
    //
    "2:  and rdi, -{PAGE_SIZE}",
    "    and esi, {OVERHANG}",
    "    and edx, {OVERHANG}",
    "    lea rdx, [rdi + rdx + {PAGE_SIZE}]",
    "    sub rdi, rsi",
    "    cmp rdi, rdx",
    "    jae 4f",
    "    rdfsbase rsi",
    "    cmp rdi, rsi",
    "    jb 4f",
    "    rdgsbase rsi",
    "    cmp rdx, rsi",
    "    ja 4f",
    "    lfence",
    "    xor esi, esi",
    // `eax` holds the last three bytes.
    "3:  shl eax, 8",
    "    mov al, [rdi]",
    "    and eax, 0xffffff",
    "    cmp eax, {PATTERN}",
    "    sete cl",
    "    or sil, cl",
    "    inc rdi",
    "    cmp rdi, rdx",
    "    jb 3b",
    "    mov edi, esi",
    "    jmp 5f",
    //
    "4:  mov edi, {UNREAD}",
    "5:  xor esi, esi",
    "    mov eax, {EEXIT}",
    "    enclu",
    "cloister_inspector_end:",
    ".popsection",
    SAVED_RIP = const (FRAMES as usize - 1) * PAGE_SIZE + size_of::<GprSgx>() - offset_of!(GprSgx, rip),
    PAGE_SIZE = const PAGE_SIZE,
    OVERHANG = const OVERHANG,
    PATTERN = const u32::from_be_bytes([0, WRPKRU[0], WRPKRU[1], WRPKRU[2]]),
    UNREAD = const verdict::UNREAD,
    EEXIT = const Leaf::EExit as u32,
);

unsafe extern "C" {
    static cloister_inspector_start: u8;
    static cloister_inspector_end: u8;
}

/// The inspector's machine code, which runs at any address.
pub fn code() -> &'static [u8] {
    let (start, end) = (&raw const cloister_inspector_start, &raw const cloister_inspector_end);
    // SAFETY: the two labels enclose bytes that are read-only.
    unsafe { core::slice::from_raw_parts(start, end.addr() - start.addr()) }
}
