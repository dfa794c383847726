// A program gets nothing from those that ran before it, though a kernel may use their processes again.
// not in an enclave: starting one takes more processor time than these programs use
// not as a domain: the tests of slots cover that
// not on arm64: an emulator takes more processor time to start a program than these use
#include "test.h"

#include <spawn.h>

enum { BUSY_MS = 100, ROUNDS = 4 };
#define PLACE ((char *)0x30000000)

static long processor_ms(clockid_t clock) {
    struct timespec time;
    MUST(clock_gettime(clock, &time));
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

// It ends with the processor time that it started with, in units of BUSY_MS.
ROLE(leave_traces) {
    long before = processor_ms(CLOCK_PROCESS_CPUTIME_ID), own = processor_ms(CLOCK_THREAD_CPUTIME_ID);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    REQUIRE(mmap(PLACE, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0) == PLACE && *PLACE == 0);
    *PLACE = 1;
    while (processor_ms(CLOCK_PROCESS_CPUTIME_ID) < before + BUSY_MS) {}
    _exit((before > own ? before : own) / BUSY_MS);
}

static pid_t by_fork(void) { return SPAWN(EXEC_ROLE(leave_traces)); }

static pid_t by_spawn(void) {
    pid_t child;
    REQUIRE(posix_spawn(&child, test_program, NULL, NULL, ROLE_ARGV(leave_traces), environ) == 0);
    return child;
}

static void run_in_turn(pid_t (*start)(void)) {
    for (int round = 0; round < ROUNDS; round++) {
        struct rusage usage;
        int status;
        MUST(wait4(start(), &status, 0, &usage));
        long ms = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
        CHECK(status == 0);
        CHECK(ms >= BUSY_MS - 2 && ms < 2 * BUSY_MS);
        nap();
    }
}

CASE(after_fork) { run_in_turn(by_fork); }
CASE(after_spawn) { run_in_turn(by_spawn); }
