// Signals that instructions raise, and handlers that edit the interrupted context.
// also: static
#include "test.h"

static siginfo_t fault;
static void *volatile start, *volatile resume;

static bool was(int number, int code, const void *address) {
    return fault.si_signo == number && fault.si_code == code && fault.si_addr == address;
}

#ifdef __x86_64__
#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)
#define UNDEFINED_INSTRUCTION "ud2"

static gregset_t at_fault;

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
#else
#include <stddef.h>
#include <sys/auxv.h>

#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext)
#define UNDEFINED_INSTRUCTION "udf #0"
#define TAG (0x5aUL << 56)

static mcontext_t at_fault;
static int handler_flags;

static void skip(UNUSED int number, siginfo_t *info, void *context) {
    fault = *info;
    at_fault = REGISTERS(context);
    REGISTERS(context).pc = (uintptr_t)resume;
}

// Runs instructions with `value` in x0, and gets past the fault that they raise. Label 1 is `start`.
#define TRY(code, value) \
    ({ \
        int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP}; \
        for (size_t i = 0; i < COUNT(numbers); i++) on_signal(numbers[i], skip, handler_flags); \
        fault.si_signo = 0; \
        asm volatile("mov x0, %2; adr x1, 1f; str x1, %0; adr x1, 2f; str x1, %1;" code "; 2:" \
                     : "=m"(start), "=m"(resume) \
                     : "r"((long)(value)) \
                     : "x0", "x1", "memory"); \
    })

static bool stopped_at(const void *address) { return at_fault.pc == (uintptr_t)address; }

CASE(page_faults) {
    TRY("1: ldr w1, [x0]", BAD);
    CHECK(was(SIGSEGV, SEGV_MAPERR, BAD) && stopped_at(start) && at_fault.regs[0] == (uintptr_t)BAD);
    EXPECT(at_fault.fault_address, BAD);
    char *page = map_pages(1, PROT_READ);
    TRY("1: str w1, [x0]", page + 4);
    CHECK(was(SIGSEGV, SEGV_ACCERR, page + 4) && stopped_at(start));
    TRY("1: br x0", page + 8);
    CHECK(was(SIGSEGV, SEGV_ACCERR, page + 8) && stopped_at(page + 8));
    TRY("1: br x0", 32);
    CHECK(was(SIGSEGV, SEGV_MAPERR, (void *)32) && stopped_at((void *)32));
}

// The syndrome in the latest fault's frame, or 0 if it has none.
static uint64_t syndrome(void) {
    struct _aarch64_ctx *record = (void *)at_fault.__reserved;
    while (record->magic && record->magic != ESR_MAGIC) record = (void *)((char *)record + record->size);
    return record->magic ? ((struct esr_context *)record)->esr : 0;
}

CASE(the_syndrome_tells_a_write_from_a_read) {
    enum { CLASS_SHIFT = 26, DATA_ABORT = 0x24, WRITE = 1 << 6 };
    TRY("1: ldr w1, [x0]", BAD);
    CHECK(syndrome() >> CLASS_SHIFT == DATA_ABORT && !(syndrome() & WRITE));
    TRY("1: str w1, [x0]", BAD);
    CHECK(syndrome() >> CLASS_SHIFT == DATA_ABORT && syndrome() & WRITE);
}

CASE(wild_pointers) {
    TRY("1: ldr w1, [x0]", 1UL << 54);
    CHECK(was(SIGSEGV, SEGV_MAPERR, (void *)(1UL << 54)) && stopped_at(start));
    TRY("1: ldr w1, [x0]", -24);
    CHECK(was(SIGSEGV, SEGV_MAPERR, (void *)-24) && stopped_at(start));
}

CASE(a_tag_is_reported_only_on_request) {
    enum { EXPOSE_TAG_BITS = 0x800 };
    TRY("1: str w1, [x0]", (uintptr_t)map_pages(1, PROT_READ | PROT_WRITE) | TAG);
    EXPECT(fault.si_signo, 0);
    TRY("1: ldr w1, [x0]", TAG | 8);
    CHECK(was(SIGSEGV, SEGV_MAPERR, (void *)8));
    handler_flags = EXPOSE_TAG_BITS;
    TRY("1: ldr w1, [x0]", TAG | 8);
    CHECK(was(SIGSEGV, SEGV_MAPERR, (void *)(TAG | 8)));
}

CASE(misalignment_is_a_bus_error) {
    char *page = map_pages(1, PROT_READ | PROT_WRITE);
    *page = 1;
    TRY("1: ldxr w1, [x0]", page + 15);
    CHECK(was(SIGBUS, BUS_ADRALN, page + 15) && stopped_at(start));
    TRY("add x1, x1, 1; 1: br x1", 0);
    CHECK(was(SIGBUS, BUS_ADRALN, (char *)resume + 1) && stopped_at((char *)resume + 1));
}

CASE(bad_and_privileged_instructions) {
    TRY("1: udf #0", 0);
    CHECK(was(SIGILL, ILL_ILLOPC, start) && stopped_at(start));
    TRY("1: hvc #0", 0);
    CHECK(was(SIGILL, ILL_ILLOPC, start) && stopped_at(start));
    TRY("1: mrs x0, sctlr_el1", 0);
    CHECK(was(SIGILL, ILL_ILLOPC, start) && stopped_at(start));
}

CASE(registers_that_a_program_may_read) {
    TRY("1: mrs x0, ctr_el0; mrs x0, dczid_el0; mrs x0, cntvct_el0; mrs x0, cntfrq_el0", 0);
    EXPECT(fault.si_signo, 0);
    // Linux emulates this one, if it says so.
    TRY("1: mrs x0, midr_el1", 0);
    EXPECT(fault.si_signo, getauxval(AT_HWCAP) & HWCAP_CPUID ? 0 : SIGILL);
}

CASE(a_breakpoint_reports_itself) {
    TRY("1: brk #7", 0);
    CHECK(was(SIGTRAP, TRAP_BRKPT, start) && stopped_at(start));
}
#endif

static void fault_again(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { *(volatile char *)BAD = 0; }

CASE(a_fault_cannot_be_blocked_or_ignored) {
    KILLED(SPAWN(signal(SIGSEGV, SIG_IGN); *(volatile char *)BAD = 0), SIGSEGV);
    KILLED(SPAWN(signal(SIGILL, _exit); BLOCK(SIGILL); asm volatile(UNDEFINED_INSTRUCTION)), SIGILL);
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

#ifdef __x86_64__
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
#else
#define CARRY (1UL << 29)

static void edit(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    REGISTERS(context).regs[0] = -512; // As a result, this would ask Linux for a restart.
    REGISTERS(context).regs[8] = 1;
    REGISTERS(context).regs[30] = 2;
    REGISTERS(context).pstate |= CARRY;
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGUSR2);
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGKILL);
}

CASE(edits_take_effect) {
    on_signal(SIGUSR1, edit, 0);
    long x0, x8, x30, flags;
    asm volatile("msr nzcv, xzr; mov x0, %4; mov x1, %5; mov x8, %6; svc #0; mov %0, x0; mov %1, x8; mov %2, x30; mrs %3, nzcv"
                 : "=r"(x0), "=r"(x8), "=r"(x30), "=r"(flags)
                 : "r"((long)getpid()), "i"(SIGUSR1), "i"(SYS_kill)
                 : "x0", "x1", "x8", "x30", "memory", "cc");
    CHECK(x0 == -512 && x8 == 1 && x30 == 2 && flags == CARRY);
    CHECK(is_blocked(SIGUSR2) && !is_blocked(SIGKILL));
}

static size_t damaged_word;
static uint64_t damaged_bits;

static void damage(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    *(uint64_t *)((char *)&REGISTERS(context) + damaged_word) ^= damaged_bits;
}

// Takes a signal whose handler flips bits of the word at this offset in the saved registers.
static void return_with_damage(size_t offset, uint64_t bits) {
    damaged_word = offset;
    damaged_bits = bits;
    on_signal(SIGUSR1, damage, 0);
    raise(SIGUSR1);
}

CASE(a_damaged_frame_is_fatal) {
    size_t records = offsetof(mcontext_t, __reserved);
    KILLED(SPAWN(return_with_damage(offsetof(mcontext_t, pc), 1UL << 54)), SIGSEGV);
    KILLED(SPAWN(return_with_damage(records, 1)), SIGSEGV);
    KILLED(SPAWN(return_with_damage(records, 16UL << 32)), SIGSEGV);
    KILLED(SPAWN(return_with_damage(records + sizeof(struct fpsimd_context), 1)), SIGSEGV);
    KILLED(SPAWN(asm volatile("mov x0, 4096; mov sp, x0; mov x8, %0; svc #0" : : "i"(SYS_rt_sigreturn))), SIGSEGV);
}

CASE(a_frame_that_asks_for_privilege_is_fatal) {
    enum { KERNEL_MODE = 5, NO_INTERRUPTS = 0x80 };
    KILLED(SPAWN(return_with_damage(offsetof(mcontext_t, pstate), KERNEL_MODE)), SIGSEGV);
    KILLED(SPAWN(return_with_damage(offsetof(mcontext_t, pstate), NO_INTERRUPTS)), SIGSEGV);
}
#endif
