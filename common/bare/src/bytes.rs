//! The memory routines that the compiler expects from libc, and their twins for guest memory, which may fault.
//!
//! They use no register beyond xmm15, like all kernel code.

use core::arch::global_asm;

/// Copies `rdx` bytes from `rsi` to `rdi`, or goes to `$long` if `rep movsb` is faster. It keeps those three and `rax`.
/// Up to 32 bytes are all loaded before any is stored, so they may overlap.
macro_rules! short_copy {
    ($long:literal) => {
        concat!(
            "    cmp rdx, 16\n",
            "    jae 4f\n",
            "    cmp edx, 8\n",
            "    jae 3f\n",
            "    cmp edx, 4\n",
            "    jae 2f\n",
            "    test edx, edx\n",
            "    jz 6f\n",
            "    mov ecx, edx\n",
            "    shr ecx, 1\n",
            "    movzx r8d, byte ptr [rsi]\n",
            "    movzx r9d, byte ptr [rsi + rcx]\n",
            "    movzx r10d, byte ptr [rsi + rdx - 1]\n",
            "    mov [rdi], r8b\n",
            "    mov [rdi + rcx], r9b\n",
            "    mov [rdi + rdx - 1], r10b\n",
            "    ret\n",
            "2:  mov r8d, [rsi]\n",
            "    mov r9d, [rsi + rdx - 4]\n",
            "    mov [rdi], r8d\n",
            "    mov [rdi + rdx - 4], r9d\n",
            "    ret\n",
            "3:  mov r8, [rsi]\n",
            "    mov r9, [rsi + rdx - 8]\n",
            "    mov [rdi], r8\n",
            "    mov [rdi + rdx - 8], r9\n",
            "    ret\n",
            "4:  cmp rdx, 1024\n",
            "    ja ",
            $long,
            "\n",
            "    lea r8, [rdx - 16]\n",
            "    movups xmm1, [rsi + r8]\n",
            "    xor ecx, ecx\n",
            "5:  movups xmm0, [rsi + rcx]\n",
            "    movups [rdi + rcx], xmm0\n",
            "    add rcx, 16\n",
            "    cmp rcx, r8\n",
            "    jb 5b\n",
            "    movups [rdi + r8], xmm1\n",
            "6:  ret\n",
        )
    };
}

#[cfg(feature = "image")]
global_asm!(
    ".globl memcpy, memmove, memset, memcmp, bcmp, strlen",
    "memmove:",
    "    mov rax, rdi",
    "    mov rcx, rdi",
    "    sub rcx, rsi",
    "    cmp rcx, rdx",
    "    jae memcpy", // A copy that runs upwards is right unless the destination starts inside the source.
    "    cmp rdx, 32",
    "    jbe memcpy",
    "    movups xmm1, [rsi]",
    "7:  movups xmm0, [rsi + rdx - 16]",
    "    movups [rdi + rdx - 16], xmm0",
    "    sub rdx, 16",
    "    cmp rdx, 16",
    "    ja 7b",
    "    movups [rdi], xmm1",
    "    ret",
    "memcpy:",
    "    mov rax, rdi",
    short_copy!("7f"),
    "7:  mov rcx, rdx",
    "    rep movsb",
    "    ret",
    //
    "memset:",
    "    mov r8, rdi",
    "    mov eax, esi",
    "    mov rcx, rdx",
    "    rep stosb",
    "    mov rax, r8",
    "    ret",
    //
    "memcmp:",
    "bcmp:",
    "    xor eax, eax",
    "    xor ecx, ecx",
    "    jmp 5f",
    // Whole words, up to the first that differs.
    "6:  mov r8, [rdi + rcx]",
    "    cmp r8, [rsi + rcx]",
    "    jne 2f",
    "    mov rcx, r9",
    "5:  lea r9, [rcx + 8]",
    "    cmp r9, rdx",
    "    jbe 6b",
    "    jmp 3f",
    "2:  movzx eax, byte ptr [rdi + rcx]",
    "    movzx r8d, byte ptr [rsi + rcx]",
    "    sub eax, r8d",
    "    jnz 4f",
    "    inc rcx",
    "3:  cmp rcx, rdx",
    "    jb 2b",
    "4:  ret",
    //
    "strlen:",
    "    mov rax, -1",
    "2:  inc rax",
    "    cmp byte ptr [rdi + rax], 0",
    "    jne 2b",
    "    ret",
    // The precompiled `core` and `alloc` name these. With `panic = "abort"` only glibc unwinds, when it cancels a
    // thread that is in the semaphore library. No frame there has anything to drop.
    ".globl rust_eh_personality, _Unwind_Resume",
    "rust_eh_personality:",
    "    mov eax, 8", // _URC_CONTINUE_UNWIND
    "    ret",
    "_Unwind_Resume:",
    "    ud2",
);

// Each of these labels is known to `resume_after_fault`.
global_asm!(
    ".globl guest_copy, guest_copy_exactly, guest_copy_end, guest_load, guest_compare_exchange, guest_word_fault",
    "guest_copy:",
    "    xor eax, eax",
    short_copy!("guest_copy_exactly"),
    "guest_copy_exactly:",
    "    mov rcx, rdx",
    "    rep movsb",
    "guest_copy_end:",
    "    mov rax, rcx",
    "    ret",
    "guest_load:",
    "    mov eax, [rdi]",
    "    ret",
    "guest_compare_exchange:",
    "    mov eax, esi",
    "    lock cmpxchg [rdi], edx",
    "    ret",
    "guest_word_fault:",
    "    mov rax, -1",
    "    ret",
);

unsafe extern "sysv64" {
    /// Copies between addresses that do not overlap, and returns how many bytes a fault left uncopied.
    pub(crate) fn guest_copy(to: usize, from: usize, length: usize) -> usize;
    /// Returns a 32-bit word, or more than 32 bits after a fault.
    pub(crate) fn guest_load(address: usize) -> u64;
    /// Returns what the word held, in the same way.
    pub(crate) fn guest_compare_exchange(address: usize, expected: u32, new: u32) -> u64;

    fn guest_copy_exactly();
    fn guest_copy_end();
    fn guest_word_fault();
}

/// Where to go on after a fault at `address`, if that is in one of the routines for guest memory.
pub fn resume_after_fault(address: usize) -> Option<usize> {
    let labels = [guest_copy as *const (), guest_copy_exactly as _, guest_copy_end as _, guest_word_fault as _];
    // A short copy starts again byte by byte, which finds the exact count.
    labels
        .map(<*const ()>::addr)
        .array_windows()
        .find(|&&[start, end]| (start..end).contains(&address))
        .map(|&[_, end]| end)
}
