// How stacks grow and overflow.
// also: static
#include "memory.h"
#include <sys/utsname.h>

#define MIB (1L << 20)

// Uses at least `bytes` of stack, and returns how many frames that took.
__attribute__((noinline)) static long descend(long bytes) {
    volatile char frame[1024];
    frame[0] = 1;
    return bytes <= 0 ? 0 : descend(bytes - sizeof frame) + frame[0];
}

static void limit_stack(long bytes) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_STACK, &limit));
    limit.rlim_cur = bytes;
    MUST(setrlimit(RLIMIT_STACK, &limit));
}

ROLE(descend) { descend(atol(test_argv[3]) * MIB); }

CASE(the_limit_at_exec_bounds_the_stack) {
    EXITS(SPAWN(limit_stack(8 * MIB); EXEC_ROLE(descend, "7")), 0);
    KILLED(SPAWN(limit_stack(8 * MIB); EXEC_ROLE(descend, "9")), SIGSEGV);
    KILLED(SPAWN(limit_stack(MIB); EXEC_ROLE(descend, "2")), SIGSEGV);
    EXITS(SPAWN(limit_stack(64 * MIB); EXEC_ROLE(descend, "50")), 0);
}

// gcc raises its own limit in this way.
CASE(a_raised_limit_applies_at_once) {
    limit_stack(64 * MIB);
    EXPECT(descend(40 * MIB), 40 * 1024);
}

CASE(a_far_touch_grows_the_stack) {
    char *here = __builtin_frame_address(0);
    OK(uname((void *)(here - MIB)));
    EXPECT(writing(here - 4 * MIB), ALLOWED);
}

static void overflowed(UNUSED int number, siginfo_t *info, void *context) {
#ifdef __x86_64__
    long distance = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RSP] - (long)info->si_addr;
#else
    long distance = ((ucontext_t *)context)->uc_mcontext.sp - (long)info->si_addr;
#endif
    _exit(labs(distance) < PAGE ? 7 : 1);
}

static void *overflow(void *alternate) {
    if (alternate) MUST(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = 16 * PAGE}, NULL));
    on_signal(SIGSEGV, overflowed, SA_ONSTACK);
    return (void *)descend(LONG_MAX);
}

CASE(overflow_can_be_caught_only_on_another_stack) {
    limit_stack(8 * MIB);
    char *alternate = map_pages(16, READ_WRITE);
    EXITS(SPAWN(overflow(alternate)), 7);
    EXITS(SPAWN(thread_join(thread_start(overflow, alternate))), 7);
    KILLED(SPAWN(overflow(NULL)), SIGSEGV);
    KILLED(SPAWN(thread_join(thread_start(overflow, NULL))), SIGSEGV);
}

ORDINARY_CASE(libc_finds_the_main_stack, "musl reports only the part that has been used") {
    pthread_attr_t attributes;
    void *bottom;
    size_t size;
    EXPECT(pthread_getattr_np(pthread_self(), &attributes), 0);
    pthread_attr_getstack(&attributes, &bottom, &size);
    CHECK((uintptr_t)&size - (uintptr_t)bottom < size && size >= 4 * MIB);
}

// not under the Guardian: MAP_GROWSDOWN is not offered
CASE(a_mapping_that_grows_down) {
    char *top = free_pages(1024) + 1023 * PAGE;
    OK(mmap(top, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED | MAP_GROWSDOWN, -1, 0));
    CHECK(writing(top - 1) == ALLOWED && writing(top - 10 * PAGE) == ALLOWED);
    OK(mprotect(top, PAGE, PROT_READ | PROT_GROWSDOWN));
    EXPECT(writing(top - 5 * PAGE), FORBIDDEN);
}
