// Code around a system call that patching must not break.
// also: static non-pie
// not as a domain: it makes raw system calls
// not on arm64: it tests the gate for x86 system calls
#include "test.h"

#define FUNCTION(name, code) \
    asm(".text; .type " #name ", @function; " #name ": .cfi_startproc\n" code "; ret; .cfi_endproc\n" \
        ".size " #name ", . - " #name); \
    long name(long argument)

// These call getppid (110) if the argument is 0, and otherwise the call with that number.
FUNCTION(direct_jump, "mov %edi, %eax; test %edi, %edi; jnz 1f; mov $110, %eax; 1: syscall");
FUNCTION(indirect_jump, "mov %edi, %eax; lea 1f(%rip), %rdx; test %edi, %edi; jz 2f; jmp *%rdx\n"
                        "2: mov $110, %eax; 1: syscall");
// This calls getppid if the argument is 0, and otherwise returns the argument.
FUNCTION(jump_past, "mov %rdi, %rax; lea 1f(%rip), %rdx; test %edi, %edi; jz 2f; jmp *%rdx\n"
                    "2: mov $110, %eax; nop; syscall; 1: cmp $-4096, %rax");
// The first returns 0, the number of read, and the second fails on the argument as a descriptor.
FUNCTION(two_in_a_row, "mov $24, %eax; syscall; syscall");
// The constant holds the bytes of `mov $110, %eax; syscall; ret`.
FUNCTION(site_inside_a_constant, "movabs $0xc3050f0000006eb8, %rax");
FUNCTION(jump_into_a_constant, "jmp 1f + 2; 1: movabs $0xc3050f0000006eb8, %rax");
// The last five bytes of the first instruction look like a `mov` to eax.
FUNCTION(false_mov, "mov %edi, %eax; mov $110, %r8d; syscall");
FUNCTION(across_pages, "jmp 1f; .balign 4096; .skip 4090, 0x90; 1: mov $110, %eax; syscall");
FUNCTION(with_stack, "mov %rsp, %rdx; mov %rdi, %rsp; mov $110, %eax; syscall\n"
                     "mov %eax, %esi; mov $110, %r9d; mov %r9d, %eax; syscall\n"
                     "add %rsi, %rax; sub %rsp, %rdi; add %rdi, %rax; mov %rdx, %rsp");

// A table between two functions, as hand-written cryptography has.
asm(".text; table_in_text: .byte 0xb8, 110, 0, 0, 0, 0x0f, 0x05, 0xc3");
extern const volatile uint64_t table_in_text;

CASE(jumps_to_the_instruction_and_past_it) {
    // A site may be patched only after it has run, so each runs many times.
    for (int round = 0; round < 100; round++)
        REQUIRE(direct_jump(0) + indirect_jump(0) + jump_past(0) == 3 * getppid());
    EXPECT(direct_jump(SYS_getpid), getpid());
    EXPECT(indirect_jump(SYS_getpid), getpid());
    EXPECT(jump_past(-7), -7);
    EXPECT(two_in_a_row(-1), -EBADF);
    EXPECT(across_pages(0), getppid());
}

CASE(bytes_that_only_look_like_a_site) {
    for (int round = 0; round < 100; round++) REQUIRE(jump_into_a_constant(0) == getppid());
    EXPECT(site_inside_a_constant(0), 0xc3050f0000006eb8);
    EXPECT(table_in_text, 0xc3050f0000006eb8);
    for (int round = 0; round < 100; round++) REQUIRE(false_mov(SYS_getpid) == getpid());
}

CASE(a_call_needs_no_stack) {
    EXPECT(with_stack(0), 2 * getppid());
    EXPECT(with_stack(LONG_MIN + 1), 2 * getppid());
    EXPECT(with_stack((long)map_pages(2, PROT_READ) + PAGE), 2 * getppid());
}

// Go's stacks are small and packed together, so even memory far below the red zone belongs to someone.
CASE(a_call_writes_nothing_near_the_stack) {
    char *pages = memset(map_pages(16, PROT_READ | PROT_WRITE), 'x', 16 * PAGE);
    EXPECT(with_stack((long)pages + 8 * PAGE + 3), 2 * getppid());
    CHECK(pages[0] == 'x' && !memcmp(pages, pages + 1, 16 * PAGE - 1));
}
