// Work that the end-to-end tests watch from the host.
#include "test.h"

// Reads a count from each line of input, runs that many rounds, and says "ready".
static void serve(void (*round)(void)) {
    for (long rounds; scanf("%ld", &rounds) == 1; say("ready"))
        while (rounds-- > 0) round();
}

static void call_getppid(void) { REQUIRE(getppid() >= 0); }

ROLE(getppid) { serve(call_getppid); }

static int file;

static void overwrite(void) { REQUIRE(pwrite(file, "text", 4, 0) == 4); }

ROLE(overwrite) {
    file = MUST(open("file", O_WRONLY | O_CREAT, 0600));
    serve(overwrite);
}

// The program is dynamic, so each round also opens, maps and patches libraries.
static void fork_exec_wait(void) { REQUIRE(test_reap(SPAWN(MUST(execl("/bin/true", "true", NULL)))) == 0); }

ROLE(fork_exec_wait) { serve(fork_exec_wait); }

static void leak(void) {
    SPAWN();
    MUST(dup(STDIN_FILENO));
    *(char *)shared_page() = 1;
}

ROLE(leak) { serve(leak); }

static void *spin(UNUSED void *unused) {
    for (;;) {}
    return NULL;
}

// Leaves descendants that block every signal: an orphan in its own session, one that is stopped, one that spins in
// two threads, and one that has executed another program. Exits at the end of its input.
ROLE(stubborn_family) {
    sigset_t all;
    sigfillset(&all);
    MUST(sigprocmask(SIG_BLOCK, &all, NULL));
    struct baton started = baton_new();
    REQUIRE(test_reap(SPAWN(MUST(setsid()); SPAWN(baton_pass(started); pause_forever()))) == 0);
    MUST(waitpid(SPAWN(raise(SIGSTOP)), NULL, WUNTRACED));
    SPAWN(thread_start(spin, NULL); baton_pass(started); spin(NULL));
    SPAWN(MUST(dup2(started.ends[1], STDOUT_FILENO)); execl("/bin/sh", "sh", "-c", "echo; exec sleep 1000", NULL));
    for (int i = 0; i < 3; i++) baton_take(started);
    say("ready");
    while (getchar() != EOF) {}
}
