// What an enclave changes for domains. Each role prints "done" if all went as it should.
#include "test.h"
#include <alloca.h>
#include <cpuid.h>
#include <spawn.h>
#include <sys/time.h>
#include <x86intrin.h>

static void await_success(pid_t child) { REQUIRE(test_reap(child) == 0); }

static pid_t launch(char **arguments) {
    pid_t child;
    REQUIRE(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ) == 0);
    return child;
}

ROLE(nothing) {}

ROLE(family) {
    await_success(launch(ROLE_ARGV(nothing)));
    await_success(SPAWN(EXEC_ROLE(nothing)));
    _Atomic int *count = shared_page();
    struct baton counted = baton_new();
    pid_t child = SPAWN(for (int i = 0; i < 1000; i++) ++*count; baton_pass(counted); pause_forever());
    for (int i = 0; i < 1000; i++) ++*count;
    baton_take(counted);
    MUST(kill(child, SIGTERM));
    REQUIRE(*count == 2000 && test_reap(child) == SIGTERM);
    REQUIRE(test_reap(SPAWN(*(volatile char *)BAD = 0)) == SIGSEGV);
    say("done");
}

// Counts the domains that run at once, itself included, until it has as many as asked for or fork fails.
ROLE(crowd) {
    struct baton ready = baton_new(), end = baton_new();
    int count = 1;
    for (pid_t child; count < atoi(test_argv[3]) && (child = fork()) != -1; count++) {
        if (child == 0) {
            baton_pass(ready);
            baton_take(end);
            _exit(0);
        }
        baton_take(ready);
    }
    REQUIRE(count == atoi(test_argv[3]) || errno == EAGAIN);
    for (int i = 1; i < count; i++) baton_pass(end);
    for (int i = 1, status; i < count; i++) REQUIRE(wait(&status) > 0 && status == 0);
    say("%d", count);
}

static volatile int ticks;

static void tick(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { ticks++; }

static void complain(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {
    say("fault");
    _exit(1);
}

static unsigned churn(unsigned seed, int depth);
static unsigned (*volatile again)(unsigned, int) = churn;

// It is mostly guards: of the stack pointer, of string instructions, of calls and of returns.
static unsigned churn(unsigned seed, int depth) {
    size_t count = 1 + seed % 61, left = count;
    unsigned char *bytes = __builtin_alloca(count), *next = bytes;
    asm volatile("rep stosb" : "+D"(next), "+c"(left) : "a"(seed) : "memory");
    seed = seed * 31 + bytes[count - 1] + (unsigned)(next - bytes);
    return depth ? again(seed, depth - 1) ^ bytes[0] : seed;
}

// Works until so many signals have come, one at a time.
ROLE(churn) {
    on_signal(SIGALRM, tick, 0);
    on_signal(SIGSEGV, complain, 0);
    on_signal(SIGBUS, complain, 0);
    unsigned expected = churn(1, 200);
    for (int sent = 0; sent < atoi(test_argv[3]); sent++) {
        MUST(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL));
        while (ticks == sent) REQUIRE(again(1, 200) == expected);
    }
    say("done");
}

ROLE(instructions) {
    unsigned highest, vendor[3];
    __cpuid(0, highest, vendor[0], vendor[2], vendor[1]);
    unsigned long long first = __rdtsc();
    REQUIRE(highest >= 13 && vendor[0] && __rdtsc() >= first);
    say("done");
}

// Takes away writing and then the pages, and needs new ones at the same place.
ROLE(revoke) {
    char *pages = memset(map_pages(4, PROT_READ | PROT_WRITE), 1, 4 * PAGE);
    MUST(mprotect(pages, 4 * PAGE, PROT_READ));
    MUST(mmap(pages, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    REQUIRE(*(volatile char *)pages == 0);
    say("done");
}

// The farthest that the verifier lets an access go with no guard is 2 GiB from the stack, or from the code.
ROLE(reach) {
    pid_t child = SPAWN(if (strcmp(test_argv[3], "up") == 0) asm volatile("movb 0x7fffffff(%%rsp), %%al" ::: "rax");
                        else asm volatile("movb -0x7fffffff(%%rip), %%al" ::: "rax"));
    REQUIRE(test_reap(child) == SIGSEGV);
    say("done");
}
