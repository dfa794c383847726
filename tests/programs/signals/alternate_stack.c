// sigaltstack.
#include "test.h"

#define SS_AUTODISARM (1U << 31)

static char memory[1 << 17];
static const stack_t alternate = {.ss_sp = memory, .ss_size = sizeof memory};
static char *volatile frames[NSIG];

static stack_t current(void) {
    stack_t stack;
    MUST(sigaltstack(NULL, &stack));
    return stack;
}

static bool is_alternate(char *frame) { return frame > memory && frame < memory + sizeof memory; }

static void record(int number, UNUSED siginfo_t *info, UNUSED void *context) {
    frames[number] = __builtin_frame_address(0);
}

CASE(setting_and_errors) {
    CHECK(current().ss_flags == SS_DISABLE && current().ss_size == 0);
    FAILS(sigaltstack(&(stack_t){memory, 0, 2047}, NULL), ENOMEM);
    FAILS(sigaltstack(&(stack_t){memory, 4, sizeof memory}, NULL), EINVAL);
    FAILS(sigaltstack(BAD, NULL), EFAULT);
    FAILS(sigaltstack(NULL, BAD), EFAULT);
    OK(sigaltstack(&(stack_t){memory, SS_ONSTACK, sizeof memory}, NULL));
    CHECK(current().ss_sp == memory && current().ss_flags == 0 && current().ss_size == sizeof memory);
    OK(sigaltstack(&(stack_t){memory, SS_DISABLE, 1}, NULL));
    CHECK(current().ss_sp == NULL && current().ss_flags == SS_DISABLE && current().ss_size == 0);
}

CASE(it_needs_both_the_flag_and_a_stack) {
    on_signal(SIGUSR1, record, SA_ONSTACK);
    on_signal(SIGUSR2, record, 0);
    CHECK(raise(SIGUSR1) == 0 && !is_alternate(frames[SIGUSR1]));
    MUST(sigaltstack(&alternate, NULL));
    CHECK(raise(SIGUSR1) == 0 && is_alternate(frames[SIGUSR1]));
    CHECK(raise(SIGUSR2) == 0 && !is_alternate(frames[SIGUSR2]));
}

static void while_on_it(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    EXPECT(current().ss_flags, SS_ONSTACK);
    EXPECT(((ucontext_t *)context)->uc_stack.ss_sp, memory);
    FAILS(sigaltstack(&alternate, NULL), EPERM);
    raise(SIGUSR2);
    CHECK(is_alternate(frames[SIGUSR2]) && frames[SIGUSR2] < (char *)__builtin_frame_address(0));
}

CASE(nesting) {
    MUST(sigaltstack(&alternate, NULL));
    on_signal(SIGUSR1, while_on_it, SA_ONSTACK);
    on_signal(SIGUSR2, record, SA_ONSTACK);
    raise(SIGUSR1);
    EXPECT(current().ss_flags, 0);
}

static void while_disarmed(UNUSED int number, UNUSED siginfo_t *info, void *context) {
    CHECK(is_alternate(__builtin_frame_address(0)));
    EXPECT(current().ss_flags, SS_DISABLE);
    EXPECT((unsigned)((ucontext_t *)context)->uc_stack.ss_flags, SS_AUTODISARM);
    OK(sigaltstack(&(stack_t){malloc(65536), 0, 65536}, NULL));
}

CASE(autodisarm) {
    OK(sigaltstack(&(stack_t){memory, SS_AUTODISARM, sizeof memory}, NULL));
    on_signal(SIGUSR1, while_disarmed, SA_ONSTACK);
    raise(SIGUSR1);
    CHECK(current().ss_sp == memory && (unsigned)current().ss_flags == SS_AUTODISARM);
}

static void raise_again(int number, UNUSED siginfo_t *info, void *context) {
    static void *last;
    if (last && context >= last) _exit(0);
    last = context;
    raise(number);
}

#ifdef __x86_64__
// If the handler itself steps off the end, the next frame goes to the top again. Then another size is tried.
static int overflow_with_frames(void) {
    int status = 0;
    for (size_t size = 65536; status == 0 && size > 60000; size -= 320)
        status = test_reap(SPAWN(MUST(sigaltstack(&(stack_t){memory + 65536, 0, size}, NULL)); raise(SIGUSR1)));
    return status;
}
#else
// Linux does not check that a frame fits, so only a guard below the stack stops it.
static int overflow_with_frames(void) {
    char *guard = map_pages(20, PROT_READ | PROT_WRITE);
    MUST(mprotect(guard, 4 * PAGE, PROT_NONE));
    return test_reap(SPAWN(MUST(sigaltstack(&(stack_t){guard + PAGE, 0, 19 * PAGE}, NULL)); raise(SIGUSR1)));
}
#endif

CASE(a_frame_that_does_not_fit_is_fatal) {
    on_signal(SIGUSR1, raise_again, SA_ONSTACK | SA_NODEFER);
    EXPECT(overflow_with_frames(), SIGSEGV);
    MUST(sigaltstack(&(stack_t){map_pages(16, PROT_READ), 0, 16 * PAGE}, NULL));
    KILLED(SPAWN(raise(SIGUSR1)), SIGSEGV);
    // The SIGSEGV can be caught, on a stack that works.
    EXITS(SPAWN(signal(SIGSEGV, _exit); raise(SIGUSR1)), SIGSEGV);
}
