// Interval timers, POSIX timers, timer files and the limit on processor time.
#include "test.h"

#include <poll.h>
#include <sys/time.h>
#include <sys/timerfd.h>

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

#define MILLISECOND 1000000L
#define SETTING(first, period) (&(struct itimerspec){{0, period}, {0, first}})

static volatile sig_atomic_t caught;
static void count(int signal UNUSED) { caught++; }

static sigset_t block(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return set;
}

static int create(clockid_t clock, struct sigevent *event) {
    int id;
    MUST(syscall(SYS_timer_create, clock, event, &id));
    return id;
}

static long set(int id, int flags, struct itimerspec *setting) { return syscall(SYS_timer_settime, id, flags, setting, NULL); }

CASE(alarm_and_the_real_timer_are_one) {
    struct itimerval setting;
    EXPECT(alarm(1000), 0);
    OK(getitimer(ITIMER_REAL, &setting));
    CHECK(setting.it_value.tv_sec > 800 && setting.it_interval.tv_sec == 0);
    EXITS(SPAWN(EXPECT(alarm(0), 0)), 0);
    CHECK(alarm(0) > 800);
    FAILS(getitimer(3, &setting), EINVAL);
    FAILS(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000000}, NULL), EINVAL);
    KILLED(SPAWN(ualarm(1000, 0); pause()), SIGALRM);
}

ROLE(after_exec) {
    CHECK(alarm(0) > 800);
    FAILS(syscall(SYS_timer_getoverrun, 0), EINVAL);
}

CASE(only_interval_timers_survive_exec) {
    EXPECT(create(CLOCK_REALTIME, NULL), 0);
    alarm(1000);
    EXEC_ROLE(after_exec);
}

CASE(each_interval_timer_repeats) {
    const int signals[] = {SIGALRM, SIGVTALRM, SIGPROF};
    for (int which = 0; which < 3; which++) {
        signal(signals[which], count);
        OK(setitimer(which, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL));
        for (caught = 0; caught < 5;) {}
        struct itimerval old;
        OK(setitimer(which, &(struct itimerval){0}, &old));
        EXPECT(old.it_interval.tv_usec, 2000);
    }
}

CASE(a_timer_goes_on_while_its_signal_is_ignored) {
    signal(SIGALRM, SIG_IGN);
    OK(set(create(CLOCK_MONOTONIC, NULL), 0, SETTING(1, 1)));
    usleep(20000);
    sigset_t wanted = block(SIGALRM);
    signal(SIGALRM, count);
    EXPECT(sigwaitinfo(&wanted, NULL), SIGALRM);
}

CASE(missed_expiries_are_overruns) {
    sigset_t wanted = block(SIGRTMIN);
    int id = create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGRTMIN, .sigev_value.sival_int = 42});
    OK(set(id, 0, SETTING(MILLISECOND, MILLISECOND)));
    usleep(30000);
    siginfo_t info;
    EXPECT(sigwaitinfo(&wanted, &info), SIGRTMIN);
    CHECK(info.si_code == SI_TIMER && info.si_timerid == id && info.si_value.sival_int == 42 && info.si_overrun >= 28);
    EXPECT(syscall(SYS_timer_getoverrun, id), info.si_overrun);
    OK(syscall(SYS_timer_delete, id));
    FAILS(syscall(SYS_timer_delete, id), EINVAL);
}

CASE(timers_that_share_a_signal_each_send_it) {
    sigset_t wanted = block(SIGALRM);
    for (int index = 0; index < 2; index++) OK(set(create(CLOCK_REALTIME, NULL), TIMER_ABSTIME, SETTING(1, 0)));
    siginfo_t first, second;
    CHECK(sigwaitinfo(&wanted, &first) == SIGALRM && sigwaitinfo(&wanted, &second) == SIGALRM);
    EXPECT(first.si_value.sival_int + second.si_value.sival_int, 1);
}

static struct baton rung;
static void ring(union sigval value) { REQUIRE(value.sival_int == 7), baton_pass(rung); }

CASE(a_timer_can_start_a_thread_or_do_nothing) {
    rung = baton_new();
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = ring, .sigev_value.sival_int = 7};
    OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    OK(timer_settime(timer, 0, SETTING(MILLISECOND, 0), NULL));
    baton_take(rung);
    OK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_NONE}, &timer));
    OK(timer_settime(timer, 0, SETTING(1, MILLISECOND), NULL));
    usleep(3000);
    struct itimerspec left;
    OK(timer_gettime(timer, &left));
    CHECK(left.it_value.tv_nsec > 0 && left.it_value.tv_nsec <= MILLISECOND && left.it_interval.tv_nsec == MILLISECOND);
}

CASE(bad_timers_are_refused) {
    int id;
    FAILS(syscall(SYS_timer_create, 99, NULL, &id), EINVAL);
    FAILS(syscall(SYS_timer_create, CLOCK_MONOTONIC_COARSE, NULL, &id), EOPNOTSUPP);
    FAILS(syscall(SYS_timer_create, CLOCK_REALTIME, NULL, BAD), EFAULT);
    FAILS(syscall(SYS_timer_create, CLOCK_REALTIME, &(struct sigevent){.sigev_signo = 65}, &id), EINVAL);
    struct sigevent stranger = {.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_THREAD_ID, .sigev_notify_thread_id = getppid()};
    FAILS(syscall(SYS_timer_create, CLOCK_REALTIME, &stranger, &id), EINVAL);
    FAILS(set(create(CLOCK_REALTIME, NULL), 0, SETTING(-1, 0)), EINVAL);
    FAILS(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
    FAILS(timerfd_gettime(STDOUT_FILENO, SETTING(0, 0)), EINVAL);
}

CASE(a_timer_file_counts_expiries) {
    int fd = OK(timerfd_create(CLOCK_MONOTONIC, 0));
    struct pollfd entry = {fd, POLLIN, 0};
    uint64_t expiries;
    OK(timerfd_settime(fd, 0, SETTING(MILLISECOND, MILLISECOND), NULL));
    EXPECT(poll(&entry, 1, -1), 1);
    usleep(10000);
    FAILS(read(fd, &expiries, 4), EINVAL);
    for (uint64_t total = 0; total < 30; total += expiries) REQUIRE(read(fd, &expiries, 8) == 8 && (total || expiries > 9));
    struct itimerspec old;
    OK(timerfd_settime(fd, 0, &(struct itimerspec){.it_value.tv_sec = 1000}, &old));
    EXPECT(old.it_interval.tv_nsec, MILLISECOND);
    EXPECT(poll(&entry, 1, 2), 0);
    CHECK(timerfd_gettime(fd, &old) == 0 && old.it_value.tv_sec > 800);
    OK(timerfd_settime(fd, TFD_TIMER_ABSTIME, SETTING(1, 0), NULL));
    CHECK(read(fd, &expiries, 8) == 8 && expiries == 1);
}

CASE(the_limit_on_processor_time_warns_and_then_kills) {
    struct baton warned = baton_new();
    pid_t child = SPAWN(signal(SIGXCPU, count); MUST(setrlimit(RLIMIT_CPU, &(struct rlimit){1, 2}));
                        while (!caught) {} baton_pass(warned); for (;;) {});
    baton_take(warned);
    KILLED(child, SIGKILL);
}

CASE(a_timer_has_expired_by_the_end_of_a_sleep_that_is_as_long) {
    // Linux keeps this order only among the timers of one processor.
    cpu_set_t here = {0};
    CPU_SET(MUST(sched_getcpu()), &here);
    MUST(sched_setaffinity(0, sizeof here, &here));
    sigset_t alarm = block(SIGALRM);
    int id = create(CLOCK_MONOTONIC, NULL);
    const struct timespec length = {.tv_nsec = MILLISECOND / 5};
    for (int round = 0; round < 100; round++) {
        MUST(set(id, 0, SETTING(length.tv_nsec, 0)));
        MUST(round % 2 ? nanosleep(&length, NULL) : ppoll(NULL, 0, &length, NULL));
        REQUIRE(is_pending(SIGALRM));
        MUST(sigwaitinfo(&alarm, NULL));
    }
    say("no signal was late");
}
