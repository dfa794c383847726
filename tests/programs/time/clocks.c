// Clocks and sleeps.
#include "test.h"

#include <sys/time.h>
#include <sys/timex.h>

#define MILLISECOND 1000000L

// The system call, which the C library would leave to the vDSO.
static int64_t now(clockid_t clock) {
    struct timespec time;
    MUST(syscall(SYS_clock_gettime, clock, &time));
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void handler(int signal UNUSED) {}

CASE(the_system_calls_agree_with_the_library) {
    for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_BOOTTIME; clock++) {
        struct timespec time;
        int64_t before = now(clock);
        MUST(clock_gettime(clock, &time));
        int64_t between = time.tv_sec * 1000000000 + time.tv_nsec;
        CHECK(before <= between && between <= now(clock));
        CHECK(syscall(SYS_clock_getres, clock, &time) == 0 && time.tv_sec == 0 && time.tv_nsec > 0);
    }
    struct timeval day;
#ifdef SYS_time
    time_t stored, seconds = syscall(SYS_time, &stored);
#else
    time_t stored, seconds = time(&stored);
#endif
    OK(syscall(SYS_gettimeofday, &day, NULL));
    CHECK(seconds == stored && seconds <= day.tv_sec && day.tv_sec <= now(CLOCK_REALTIME) / 1000000000);
}

CASE(bad_arguments_are_refused) {
    FAILS(syscall(SYS_clock_gettime, 99, &(struct timespec){0}), EINVAL);
    FAILS(syscall(SYS_clock_gettime, CLOCK_REALTIME, BAD), EFAULT);
    OK(syscall(SYS_clock_getres, CLOCK_REALTIME, NULL));
    FAILS(syscall(SYS_gettimeofday, BAD, NULL), EFAULT);
    FAILS(nanosleep(&(struct timespec){0, 1000000000}, NULL), EINVAL);
    FAILS(nanosleep(&(struct timespec){-1, 0}, NULL), EINVAL);
    FAILS(syscall(SYS_nanosleep, BAD, NULL), EFAULT);
    EXPECT(clock_nanosleep(CLOCK_MONOTONIC_RAW, 0, &(struct timespec){0}, NULL), EOPNOTSUPP);
    // None of these could change the machine's clock.
    FAILS(clock_settime(CLOCK_MONOTONIC, &(struct timespec){0}), EINVAL);
    FAILS(syscall(SYS_settimeofday, BAD, NULL), EFAULT);
    struct timex state = {0};
    CHECK(syscall(SYS_adjtimex, &state) >= 0 && state.time.tv_sec > 0);
    FAILS(clock_adjtime(CLOCK_MONOTONIC, &state), EOPNOTSUPP);
}

CASE(sleeps_last_at_least_as_long_as_asked) {
    for (const clockid_t *clock = (const clockid_t[]){CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, -1}; *clock >= 0; clock++) {
        int64_t start = now(*clock), end = start + 6 * MILLISECOND;
        EXPECT(clock_nanosleep(*clock, 0, &(struct timespec){0, 3 * MILLISECOND}, NULL), 0);
        CHECK(now(*clock) - start >= 3 * MILLISECOND);
        EXPECT(clock_nanosleep(*clock, TIMER_ABSTIME, &(struct timespec){end / 1000000000, end % 1000000000}, NULL), 0);
        CHECK(now(*clock) >= end);
    }
}

CASE(an_interrupted_sleep_says_what_is_left) {
    MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL));
    ualarm(5000, 5000);
    struct timespec left = {0};
    FAILS(nanosleep(&(struct timespec){1000, 0}, &left), EINTR);
    CHECK(left.tv_sec > 800 && left.tv_sec <= 1000);
    FAILS(nanosleep(&(struct timespec){INT64_MAX, 999999999}, NULL), EINTR);
    left.tv_sec = 7;
    EXPECT(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &(struct timespec){INT64_MAX, 0}, &left), EINTR);
    EXPECT(left.tv_sec, 7);
}

static void *spin(void *unused UNUSED) {
    for (;;) pthread_testcancel();
    return NULL;
}

CASE(processor_clocks_count_their_owners) {
    pthread_t thread;
    clockid_t clock;
    pthread_create(&thread, NULL, spin, NULL);
    EXPECT(pthread_getcpuclockid(thread, &clock), 0);
    EXPECT(clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, 0, &(struct timespec){0, 50 * MILLISECOND}, NULL), 0);
    int64_t own = now(CLOCK_THREAD_CPUTIME_ID), other = now(clock);
    CHECK(own > 0 && other > 0 && now(CLOCK_PROCESS_CPUTIME_ID) >= 50 * MILLISECOND);
}

CASE(another_process_has_a_clock_until_it_is_reaped) {
    pid_t child = SPAWN(spin(NULL));
    clockid_t clock;
    EXPECT(clock_getcpuclockid(child, &clock), 0);
    while (now(clock) < 20 * MILLISECOND) nap();
    kill(child, SIGKILL);
    KILLED(child, SIGKILL);
    FAILS(clock_gettime(clock, &(struct timespec){0}), EINVAL);
}
