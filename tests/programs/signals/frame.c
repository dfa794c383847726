// The signal frame, and the floating-point state that a handler, a thread and a child start with.
#include "test.h"
#include <fenv.h>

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
