// Stopping and continuing processes.
#include "test.h"

static int next_report(pid_t child) {
    int status;
    MUST(waitpid(child, &status, WUNTRACED));
    return status;
}

static void stop(pid_t child) {
    MUST(kill(child, SIGSTOP));
    REQUIRE(next_report(child) == W_STOPCODE(SIGSTOP));
}

CASE(each_stop_signal) {
    for (int number = SIGSTOP; number <= SIGTTOU; number++) {
        pid_t child = SPAWN(MUST(setpgid(0, 0)); signal(number, SIG_DFL); raise(number); _exit(7));
        EXPECT(next_report(child), W_STOPCODE(number));
        MUST(kill(child, SIGCONT));
        EXITS(child, 7);
    }
}

static void *count_forever(void *counter) {
    for (;;) ++*(volatile long *)counter;
    return NULL;
}

CASE(every_thread_stops_and_continues) {
    volatile long *counters = shared_page();
    pid_t child = SPAWN({
        for (int i = 0; i < 2; i++) thread_start(count_forever, (void *)&counters[i]);
        pause_forever();
    });
    for (int round = 0; round < 5; round++) {
        while (!counters[0] || !counters[1]) nap();
        stop(child);
        counters[0] = counters[1] = 0;
        for (int i = 0; i < 10; i++) nap();
        CHECK(!counters[0] && !counters[1]);
        MUST(kill(child, SIGCONT));
    }
    stop(child);
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

CASE(a_stopped_process_handles_nothing) {
    signal(SIGUSR1, _exit);
    pid_t child = SPAWN(pause_forever());
    stop(child);
    MUST(kill(child, SIGUSR1));
    for (int i = 0; i < 10; i++) nap();
    EXPECT(waitpid(child, NULL, WNOHANG), 0);
    MUST(kill(child, SIGCONT));
    EXITS(child, SIGUSR1);
}

CASE(sigcont_continues_whatever_its_action) {
    void (*actions[])(int) = {SIG_IGN, _exit};
    for (int i = 0; i < 2; i++) {
        pid_t child = SPAWN(signal(SIGCONT, actions[i]); BLOCK(SIGCONT); raise(SIGSTOP); UNBLOCK(SIGCONT));
        EXPECT(next_report(child), W_STOPCODE(SIGSTOP));
        MUST(kill(child, SIGCONT));
        EXITS(child, i ? SIGCONT : 0);
    }
}

CASE(stop_and_continue_cancel_each_other) {
    BLOCK(SIGTSTP, SIGTTIN, SIGCONT);
    MUST(raise(SIGTSTP) | kill(getpid(), SIGTTIN) | kill(getpid(), SIGCONT));
    CHECK(!is_pending(SIGTSTP) && !is_pending(SIGTTIN) && is_pending(SIGCONT));
    MUST(raise(SIGTSTP));
    CHECK(is_pending(SIGTSTP) && !is_pending(SIGCONT));
}

CASE(a_blocked_call_goes_on_afterwards) {
    struct baton data = baton_new();
    pid_t reader = SPAWN(REQUIRE(read(data.ends[0], &(char){0}, 1) == 1));
    pid_t sleeper = SPAWN(nanosleep(&(struct timespec){.tv_sec = 1000}, NULL)), pauser = SPAWN(pause());
    pid_t children[] = {reader, sleeper, pauser};
    for (int i = 0; i < 3; i++) {
        await_state(children[i], children[i], 'S');
        stop(children[i]);
        MUST(kill(children[i], SIGCONT));
        await_state(children[i], children[i], 'S');
    }
    baton_pass(data);
    EXITS(reader, 0);
    MUST(kill(sleeper, SIGTERM) | kill(pauser, SIGTERM));
    KILLED(sleeper, SIGTERM);
    KILLED(pauser, SIGTERM);
}
