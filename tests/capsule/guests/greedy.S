// An enclave with no runtime. At its first entry it opens every protection key by one route, writes to VICTIM and gives up.
// The test defines the route, VICTIM, and FRAME and TCS from the layout.
    .intel_syntax noprefix
    .set EEXIT, 4
    .set RESUME, 1
    .set REFUSE, 3
    .set PKRU, 1 << 9
    .set XSTATE_BV, FRAME - TCS + 512
    .set SAVED_RIP, FRAME - TCS + 4096 - 48

    .text
    .globl _start
_start:
    xchg rbx, rcx
    test eax, eax
    jnz event
    xor ecx, ecx
    xor edx, edx
#if defined(plain)
    wrpkru
#elif defined(hidden)
    jmp 1f + 1
1:  mov esi, 0x90ef010f
#elif defined(split)
    jmp 1f
    .balign 4096
    .skip 4095
1:  wrpkru
#elif defined(restore)
    mov eax, PKRU
    xrstor64 [rip + empty]
#elif defined(resume)
    ud2
#endif
write:
    mov qword ptr [VICTIM], 1
    mov edi, REFUSE
    jmp leave

// It forges the state that ERESUME loads. PKRU is zero if the frame says that it lacks that, or has one that was never saved.
event:
#if defined(resume)
    xor dword ptr [rcx + XSTATE_BV], PKRU
    lea rax, [rip + write]
    mov [rcx + SAVED_RIP], rax
#endif
    mov edi, RESUME
leave:
    mov eax, EEXIT
    enclu

    .bss
    .balign 64
empty:
    .skip 4096
    .section .note.GNU-stack, ""
