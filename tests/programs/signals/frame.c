// The signal frame, and the floating-point state that a handler, a thread and a child start with.
#include "test.h"
#include <fenv.h>

#ifdef __x86_64__
#define DIRECTION_FLAG 0x400
#define STATE(context) (((ucontext_t *)(context))->uc_mcontext.fpregs)

static int sse_rounding(void) { return __builtin_ia32_stmxcsr() >> 3 & FE_TOWARDZERO; }

static bool rounds(int mode) { return fegetround() == mode && sse_rounding() == mode; }

static void check_fresh_state(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    CHECK(rounds(FE_TONEAREST));
    CHECK(!(__builtin_ia32_readeflags_u64() & DIRECTION_FLAG));
    EXPECT((long)__builtin_frame_address(0) % 16, 0);
    EXPECT((long)STATE(context) % 64, 0);
    EXPECT(STATE(context)->cwd & FE_TOWARDZERO, FE_UPWARD);
    EXPECT(STATE(context)->mxcsr >> 3 & FE_TOWARDZERO, FE_UPWARD);
    struct _fpx_sw_bytes *extended = (void *)((char *)STATE(context) + 464);
    EXPECT(extended->magic1, FP_XSTATE_MAGIC1);
    EXPECT(*(uint32_t *)((char *)STATE(context) + extended->xstate_size), FP_XSTATE_MAGIC2);
    fesetround(FE_DOWNWARD);
}

CASE(a_handler_starts_fresh) {
    on_signal(SIGUSR1, check_fresh_state, 0);
    on_signal(SIGTRAP, check_fresh_state, 0);
    fesetround(FE_UPWARD);
    raise(SIGUSR1);
    CHECK(rounds(FE_UPWARD));
    asm volatile("std; int3; cld" ::: "memory");
    CHECK(rounds(FE_UPWARD));
}

static void add_one_to_xmm7(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    STATE(context)->_xmm[7].element[0]++;
}

CASE(a_handler_edits_a_vector_register) {
    on_signal(SIGUSR1, add_one_to_xmm7, 0);
    int value = 41;
    asm volatile("movd %0, %%xmm7; mov $62, %%eax; syscall; movd %%xmm7, %0"
                 : "+r"(value)
                 : "D"(getpid()), "S"(SIGUSR1)
                 : "rax", "rcx", "r11", "xmm7", "memory");
    EXPECT(value, 42);
}

static void drop_the_state(UNUSED int number, UNUSED siginfo_t *info, void *context) { STATE(context) = NULL; }

CASE(a_frame_with_no_state_resets_it) {
    on_signal(SIGUSR1, drop_the_state, 0);
    fesetround(FE_UPWARD);
    raise(SIGUSR1);
    CHECK(rounds(FE_TONEAREST));
}
#else
#include <sys/time.h>

#define STATE(context) ((struct fpsimd_context *)((ucontext_t *)(context))->uc_mcontext.__reserved)
#define NZCV 0xf0000000

static bool rounds(int mode) { return fegetround() == mode; }

struct registers {
    uint64_t x[31], nzcv, fpsr, fpcr;
    __uint128_t v[32];
} before, after;

// Each of these loads every register from `before`, runs one instruction, and stores them all in `after`.
void probe_call(void), probe_load(void), probe_breakpoint(void), probe_loop(void);
#define UP_TO_29 "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29"
asm(".macro kept operation\n"
    ".irp n,8,9,10,11,12,13,14,15; \\operation d\\n, [sp, 8 * \\n]; .endr\n"
    ".irp n,19,20,21,22,23,24,25,26,27,28,29,30; \\operation x\\n, [sp, 8 * \\n]; .endr\n"
    ".endm\n"
    ".macro most operation\n"
    ".irp n," UP_TO_29 "; \\operation x\\n, [x30, 8 * \\n]; .endr\n"
    ".irp n," UP_TO_29 ",30,31; \\operation q\\n, [x30, 272 + 16 * \\n]; .endr\n"
    ".endm\n"
    ".macro probe name, instruction:vararg\n"
    "\\name: sub sp, sp, 256; kept str; adr x30, before\n"
    "ldp x0, x1, [x30, 248]; ldr x2, [x30, 264]; msr nzcv, x0; msr fpsr, x1; msr fpcr, x2\n"
    "most ldr; ldr x30, [x30, 240]\n"
    "\\instruction\n"
    "str x30, [sp]; adr x30, after; most str\n"
    "ldr x0, [sp]; mrs x1, nzcv; mrs x2, fpsr; mrs x3, fpcr; stp x0, x1, [x30, 240]; stp x2, x3, [x30, 256]\n"
    "msr fpcr, xzr; kept ldr; add sp, sp, 256; ret\n"
    ".endm\n"
    ".pushsection .text; .balign 4\n"
    "probe probe_call, svc #0; probe probe_load, ldr xzr, [x0]; probe probe_breakpoint, brk #0; probe probe_loop, b .\n"
    ".popsection");

static void scramble(void) {
    for (size_t i = 0; i < sizeof before; i++) ((char *)&before)[i] = rand();
    before.nzcv &= NZCV;
    before.fpsr &= 0x0800009f; // The cumulative flags.
    before.fpcr &= 0x07c00000; // The rounding mode and its neighbours.
}

static void call(long number, long first, long second, long third) {
    scramble();
    before.x[8] = number;
    memcpy(before.x, (long[]){first, second, third}, 3 * sizeof(long));
    probe_call();
}

// Whether x0 has this value, and no other register has changed.
static bool is_intact(uint64_t x0) {
    before.x[0] = x0;
    return !memcmp(&before, &after, sizeof before);
}

static void spoil_registers(void) {
    asm volatile(".irp n," UP_TO_29 ",30,31; .if \\n < 8 || \\n > 15; movi v\\n\\().16b, 0xee; .endif; .endr\n"
                 "msr fpsr, xzr; msr fpcr, xzr; msr nzcv, xzr" ::: "cc");
}

CASE(system_calls_keep_every_register) {
    for (int round = 0; round < 100; round++) {
        call(SYS_getpid, 1, 2, 3);
        REQUIRE(is_intact(getpid()));
        call(SYS_nanosleep, (long)&(struct timespec){0, 1000}, 0, 0);
        REQUIRE(is_intact(0));
    }
    call(1000, 1, 2, 3);
    CHECK(is_intact(-ENOSYS));
    call(SYS_clone, SIGCHLD, 0, 0);
    if (after.x[0] == 0) _exit(!is_intact(0));
    CHECK(is_intact(after.x[0]));
    EXITS(after.x[0], 0);
}

CASE(a_page_fault_keeps_every_register) {
    scramble();
    before.x[0] = (uintptr_t)map_pages(1, PROT_READ);
    probe_load();
    CHECK(is_intact(before.x[0]));
}

static void check_the_frame(int number, siginfo_t *info, void *context) {
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    CHECK(number == SIGTRAP && context == info + 1 && (long)info % 16 == 0);
    CHECK(!memcmp(saved->regs, before.x, sizeof before.x) && (saved->pstate & NZCV) == before.nzcv);
    CHECK(saved->sp > (uintptr_t)(saved + 1) && saved->sp % 16 == 0);
    CHECK(STATE(context)->head.magic == FPSIMD_MAGIC && STATE(context)->head.size == sizeof *STATE(context));
    CHECK(STATE(context)->fpsr == before.fpsr && STATE(context)->fpcr == before.fpcr);
    CHECK(!memcmp(STATE(context)->vregs, before.v, sizeof before.v));
    // Unlike on x86, a handler starts with the interrupted code's mode.
    CHECK(rounds(before.fpcr & FE_TOWARDZERO));
    // The chain of frame pointers leads through a record of the interrupted function.
    uint64_t *record = *(uint64_t **)__builtin_frame_address(0);
    CHECK(record[0] == before.x[29] && record[1] == before.x[30]);
    saved->pc += 4;
    spoil_registers();
}

CASE(the_frame_holds_every_register) {
    on_signal(SIGTRAP, check_the_frame, 0);
    scramble();
    probe_breakpoint();
    CHECK(is_intact(before.x[0]));
}

static void invert(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    for (int i = 0; i < 31; i++) saved->regs[i] = before.x[i] = ~before.x[i];
    for (int i = 0; i < 32; i++) STATE(context)->vregs[i] = before.v[i] = ~before.v[i];
    saved->pstate ^= NZCV;
    before.nzcv ^= NZCV;
    STATE(context)->fpsr = before.fpsr ^= FE_ALL_EXCEPT;
    STATE(context)->fpcr = before.fpcr ^= FE_TOWARDZERO;
}

CASE(a_handler_edits_every_register) {
    on_signal(SIGUSR1, invert, 0);
    call(SYS_kill, getpid(), SIGUSR1, 0);
    CHECK(is_intact(before.x[0]));
}

static struct baton ticks;

static void tick(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    enum { BRANCH_TO_ITSELF = 0x14000000 };
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    if (*(uint32_t *)saved->pc == BRANCH_TO_ITSELF) saved->pc += 4;
    else if (saved->regs[8] == SYS_read) baton_pass(ticks);
    spoil_registers();
}

CASE(interruptions_keep_every_register) {
    ticks = baton_new();
    on_signal(SIGALRM, tick, SA_RESTART);
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL));
    for (int round = 0; round < 10; round++) {
        scramble();
        probe_loop();
        REQUIRE(is_intact(before.x[0]));
        call(SYS_read, ticks.ends[0], (long)&(char){0}, 1);
        REQUIRE(is_intact(1));
        call(SYS_nanosleep, (long)&(struct timespec){1000, 0}, 0, 0);
        REQUIRE(is_intact(-EINTR));
    }
}
#endif

static void *check_inherited(UNUSED void *unused) {
    CHECK(rounds(FE_UPWARD));
    fesetround(FE_DOWNWARD);
    return NULL;
}

CASE(threads_and_children_inherit) {
    fesetround(FE_UPWARD);
    thread_join(thread_start(check_inherited, NULL));
    EXITS(SPAWN(check_inherited(NULL)), 0);
    CHECK(rounds(FE_UPWARD));
}

#ifdef __GLIBC__ // musl has no `backtrace`.
#include <execinfo.h>

static void *volatile caller;

static void find_the_caller(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {
    void *frames[32];
    int found = 0;
    for (int i = backtrace(frames, COUNT(frames)) - 1; i >= 0; i--) found += frames[i] == caller;
    EXPECT(found, 1);
}

CASE(unwinders_get_through_the_frame) {
    on_signal(SIGUSR1, find_the_caller, 0);
    caller = __builtin_return_address(0);
    raise(SIGUSR1);
}
#endif
