// Processes whose enclaves the end-to-end tests watch, or meddle with, from the host.
#include "test.h"

#include <spawn.h>

static void succeeds(pid_t child) { REQUIRE(test_reap(child) == 0); }

// Each side of a channel in turn keeps the other waiting for long enough to go to sleep on the host.
static void dawdle(void) {
    for (int round = 0; round < 50; round++) {
        for (volatile int step = 0; step < 1000000; step++) {}
        MUST(usleep(1000));
    }
}

ROLE(converse) {
    pid_t first = SPAWN(dawdle()), second = SPAWN(dawdle());
    succeeds(first);
    succeeds(second);
    say("done");
}

ROLE(fork_once) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    if (child > 0) succeeds(child);
    say("%s", child > 0 ? "forked" : strerror(errno));
}

// Takes away the right to write two pages, and then the pages.
ROLE(revoke) {
    char *pages = memset(map_pages(2, PROT_READ | PROT_WRITE), 1, 2 * PAGE);
    MUST(mprotect(pages, 2 * PAGE, PROT_READ));
    MUST(mmap(pages, 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    say("%s", *(volatile char *)pages ? "kept" : "revoked");
}

#define SECRET_LENGTH 16
#define ROUNDS 4

static char secrets[64 * PAGE], received[sizeof secrets];

// Neither the file nor the arguments hold the secret, since the host sees both.
static void plant(char *place, size_t length) {
    for (volatile size_t index = 0; index < length; index++) place[index] = 'a' + index % SECRET_LENGTH * 7 % 26;
}

static void holds_secrets(const char *place, size_t length) { REQUIRE(memcmp(place, secrets, length) == 0); }

// Has a child do `work`. It lives on, so that its channels still hold their last messages.
static void lingering(void (*work)(void), struct baton done) { SPAWN(work(); baton_pass(done); pause_forever()); }

static void inherit(void) {
    plant(received, sizeof received);
    holds_secrets(received, sizeof received);
    succeeds(SPAWN(holds_secrets(received, sizeof received)));
}

static int ends[2];

static void pour(void) {
    for (int round = 0; round < ROUNDS; round++) REQUIRE(write(ends[1], secrets, sizeof secrets) == sizeof secrets);
}

static void drain(void) {
    for (int page = 0; page < ROUNDS * 64; page++) {
        REQUIRE(read(ends[0], received, PAGE) == PAGE);
        holds_secrets(received, PAGE);
    }
}

static char *shared;
static struct baton filled, emptied;

static void fill(void) {
    for (int round = 0; round < ROUNDS; round++) {
        memcpy(shared, secrets, sizeof secrets);
        baton_pass(filled);
        baton_take(emptied);
    }
}

static void empty(void) {
    for (int round = 0; round < ROUNDS; round++) {
        baton_take(filled);
        holds_secrets(shared, sizeof secrets);
        memset(shared, 0, sizeof secrets);
        baton_pass(emptied);
    }
}

static void await_end_of_input(void) {
    while (getchar() != EOF) {}
}

// For each line of input, moves the secret in that way, and says "ready".
ROLE(secrets) {
    struct baton done = baton_new();
    filled = baton_new(), emptied = baton_new();
    MUST(pipe(ends));
    shared = mmap(NULL, sizeof secrets, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(shared != MAP_FAILED);
    plant(secrets, sizeof secrets);
    for (char way[8]; scanf("%7s", way) == 1; say("ready")) {
        if (strcmp(way, "print") == 0) {
            succeeds(SPAWN(REQUIRE(write(STDOUT_FILENO, secrets, PAGE) == PAGE); say("printed"); await_end_of_input()));
            continue;
        }
        lingering(strcmp(way, "fork") == 0 ? inherit : strcmp(way, "pipe") == 0 ? pour : fill, done);
        lingering(strcmp(way, "fork") == 0 ? inherit : strcmp(way, "pipe") == 0 ? drain : empty, done);
        baton_take(done);
        baton_take(done);
    }
}

// Dirties four megabytes, and then runs another program in the way that its argument names.
ROLE(launch) {
    static char ballast[4 << 20];
    plant(ballast, sizeof ballast);
    char *arguments[] = {"/bin/true", NULL};
    pid_t child;
    if (strcmp(test_argv[3], "posix_spawn") == 0) {
        REQUIRE(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ) == 0);
    } else if ((child = strcmp(test_argv[3], "vfork") == 0 ? vfork() : fork()) == 0) {
        execv(arguments[0], arguments);
        _exit(127);
    }
    succeeds(child);
    REQUIRE(ballast[0] == 'a');
}
