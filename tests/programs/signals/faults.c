// Signals that instructions raise, and handlers that edit the interrupted context.
// also: static
#include "test.h"

#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)

static siginfo_t fault;
static gregset_t at_fault;
static void *volatile start, *volatile resume;

static void skip(UNUSED int number, siginfo_t *info, void *context) {
    fault = *info;
    memcpy(at_fault, REGISTERS(context), sizeof at_fault);
    REGISTERS(context)[REG_RIP] = (greg_t)resume;
}

// Runs instructions with `value` in rax, and gets past the fault that they raise. Label 1 is `start`.
#define TRY(code, value) \
    ({ \
        int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP}; \
        for (size_t i = 0; i < COUNT(numbers); i++) on_signal(numbers[i], skip, 0); \
        fault.si_signo = 0; \
        long rax = (long)(value); \
        asm volatile("lea 1f(%%rip), %%rdx; mov %%rdx, %1; lea 2f(%%rip), %%rdx; mov %%rdx, %2;" code "; 2:" \
                     : "+a"(rax), "=m"(start), "=m"(resume) \
                     : \
                     : "rdx", "xmm0", "xmm1", "memory", "cc"); \
    })

static bool was(int number, int code, const void *address) {
    return fault.si_signo == number && fault.si_code == code && fault.si_addr == address;
}

CASE(page_faults) {
    TRY("1: mov (%%rax), %%edx", BAD);
    CHECK(was(SIGSEGV, SEGV_MAPERR, BAD) && at_fault[REG_RIP] == (greg_t)start && at_fault[REG_RAX] == (greg_t)BAD);
    CHECK(at_fault[REG_TRAPNO] == 14 && at_fault[REG_CR2] == (greg_t)BAD && !(at_fault[REG_ERR] & 2));
    char *page = map_pages(1, PROT_READ);
    TRY("1: mov %%edx, (%%rax)", page + 4);
    CHECK(was(SIGSEGV, SEGV_ACCERR, page + 4) && at_fault[REG_ERR] & 2);
    // A domain would round a jump's target down to 32 bytes.
    TRY("1: jmp *%%rax", 32);
    CHECK(was(SIGSEGV, SEGV_MAPERR, (void *)32) && at_fault[REG_RIP] == 32);
}

CASE(protection_faults) {
    // A domain's addresses have 32 bits.
    if (!AS_DOMAIN) {
        TRY("1: mov (%%rax), %%edx", 1UL << 63);
        CHECK(was(SIGSEGV, SI_KERNEL, NULL) && at_fault[REG_TRAPNO] == 13);
    }
    TRY("1: hlt", 0);
    CHECK(was(SIGSEGV, SI_KERNEL, NULL) && at_fault[REG_RIP] == (greg_t)start);
    TRY("1: movaps (%%rax), %%xmm0", map_pages(1, PROT_READ) + 1);
    CHECK(was(SIGSEGV, SI_KERNEL, NULL));
}

ORDINARY_CASE(interrupts_and_ports_are_forbidden, "these instructions do not verify") {
    TRY("1: int $0x21", 0);
    CHECK(was(SIGSEGV, SI_KERNEL, NULL) && at_fault[REG_RIP] == (greg_t)start && at_fault[REG_TRAPNO] == 13);
    TRY("1: in $0x80, %%al", 0);
    CHECK(was(SIGSEGV, SI_KERNEL, NULL) && at_fault[REG_RIP] == (greg_t)start);
}

ORDINARY_CASE(wild_pointers, "a domain's addresses have 32 bits") {
    TRY("1: jmp *%%rax", 0x7ffffffff000);
    CHECK(was(SIGSEGV, SEGV_MAPERR, (void *)0x7ffffffff000));
    TRY("xchg %%rax, %%rbp; 1: mov (%%rbp), %%edx; 2: xchg %%rax, %%rbp", 0x4141414141414141);
    CHECK(was(SIGBUS, SI_KERNEL, NULL) && at_fault[REG_RIP] == (greg_t)start && at_fault[REG_TRAPNO] == 12);
}

ORDINARY_CASE(a_wild_frame_or_a_checked_misalignment_is_a_bus_error, "a domain's addresses have 32 bits, and it has no popf") {
    KILLED(SPAWN(asm volatile("mov $0x4141414141414141, %rbp; leave")), SIGBUS);
    KILLED(SPAWN(asm volatile("pushf; orl $0x40000, (%rsp); popf; mov 1(%rsp), %eax")), SIGBUS);
}

CASE(bad_instructions_and_arithmetic) {
    TRY("1: ud2", 0);
    CHECK(was(SIGILL, ILL_ILLOPN, start) && at_fault[REG_TRAPNO] == 6);
    TRY("1: div %%eax", 0);
    CHECK(was(SIGFPE, FPE_INTDIV, start) && at_fault[REG_TRAPNO] == 0);
    __builtin_ia32_ldmxcsr(0x1f80 & ~0x200);
    TRY("cvtsi2sd %%eax, %%xmm0; xorps %%xmm1, %%xmm1; 1: divsd %%xmm1, %%xmm0", 1);
    CHECK(was(SIGFPE, FPE_FLTDIV, start));
    static const uint16_t invalid_unmasked = 0x37e;
    TRY("fldcw (%%rax); fldz; fldz; fdivp; 1: fwait; 2: fninit", &invalid_unmasked);
    CHECK(was(SIGFPE, FPE_FLTINV, start) && at_fault[REG_TRAPNO] == 16);
}

CASE(traps_report_the_next_instruction) {
    TRY("int3; 1: nop", 0);
    CHECK(was(SIGTRAP, SI_KERNEL, NULL) && at_fault[REG_RIP] == (greg_t)start);
}

ORDINARY_CASE(software_interrupts_report_the_next_instruction, "these instructions do not verify") {
    TRY(".byte 0xcd, 3; 1: nop", 0);
    CHECK(was(SIGTRAP, SI_KERNEL, NULL) && at_fault[REG_RIP] == (greg_t)start);
    TRY("int $4; 1: nop", 0);
    CHECK(was(SIGSEGV, SI_KERNEL, NULL) && at_fault[REG_RIP] == (greg_t)start && at_fault[REG_TRAPNO] == 4);
}

static void fault_again(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { *(volatile char *)BAD = 0; }

CASE(a_fault_cannot_be_blocked_or_ignored) {
    KILLED(SPAWN(signal(SIGSEGV, SIG_IGN); *(volatile char *)BAD = 0), SIGSEGV);
    KILLED(SPAWN(signal(SIGILL, _exit); BLOCK(SIGILL); __builtin_trap()), SIGILL);
    KILLED(SPAWN(on_signal(SIGSEGV, fault_again, 0); *(volatile char *)BAD = 0), SIGSEGV);
    KILLED(SPAWN(signal(SIGUSR1, BAD); raise(SIGUSR1)), SIGSEGV);
    KILLED(SPAWN(signal(SIGUSR1, (void *)(1UL << 63)); raise(SIGUSR1)), SIGSEGV);
}

static void allow_writes(UNUSED int number, siginfo_t *info, UNUSED void *context) {
    MUST(mprotect((void *)((long)info->si_addr & -PAGE), PAGE, PROT_READ | PROT_WRITE));
}

CASE(the_instruction_runs_again) {
    volatile char *pages = map_pages(100, PROT_READ);
    on_signal(SIGSEGV, allow_writes, 0);
    for (int i = 0; i < 100; i++) pages[i * PAGE] = i;
    EXPECT(pages[99 * PAGE], 99);
}

UNUSED static void edit(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    REGISTERS(context)[REG_RAX] = -512; // As a result, this would ask Linux for a restart.
    REGISTERS(context)[REG_RCX] = 1;
    REGISTERS(context)[REG_R11] = 2;
    REGISTERS(context)[REG_EFL] |= 0x3001; // The carry, and a privilege level that is not ours to set.
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGUSR2);
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGKILL);
}

ORDINARY_CASE(edits_take_effect, "a domain needs rcx and r11 to get back from a system call") {
    on_signal(SIGUSR1, edit, 0);
    long rax, rcx, r11, flags;
    asm volatile("clc; mov $62, %%eax; syscall; mov %%r11, %2; pushf; pop %3"
                 : "=&a"(rax), "=&c"(rcx), "=r"(r11), "=r"(flags)
                 : "D"(getpid()), "S"(SIGUSR1)
                 : "r11", "memory", "cc");
    CHECK(rax == -512 && rcx == 1 && r11 == 2 && (flags & 0x3001) == 1);
    CHECK(is_blocked(SIGUSR2) && !is_blocked(SIGKILL));
}

static void bad_instruction_pointer(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    REGISTERS(context)[REG_RIP] = 1UL << 63;
}

static void bad_vector_pointer(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.fpregs = (void *)64;
}

static void bad_mxcsr(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.fpregs->mxcsr = -1;
}

static void bad_xsave_header(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    memset(((ucontext_t *)context)->uc_mcontext.fpregs + 1, 0xff, 64);
}

CASE(a_damaged_frame_is_fatal) {
    KILLED(SPAWN(on_signal(SIGUSR1, bad_instruction_pointer, 0); raise(SIGUSR1)), SIGSEGV);
    KILLED(SPAWN(on_signal(SIGUSR1, bad_vector_pointer, 0); raise(SIGUSR1)), SIGSEGV);
    KILLED(SPAWN(on_signal(SIGUSR1, bad_mxcsr, 0); raise(SIGUSR1)), SIGSEGV);
    KILLED(SPAWN(on_signal(SIGUSR1, bad_xsave_header, 0); raise(SIGUSR1)), SIGSEGV);
    KILLED(SPAWN(asm volatile("mov $4096, %esp; mov $15, %eax; syscall")), SIGSEGV);
}
