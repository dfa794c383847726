// What the fuzzers share: random numbers, and children that run under a watchdog.
#pragma once
#include "test.h"

// Where the test grants the throwaway folder. No host has it, so reaching it proves that Cloister answers our calls.
#define FUZZ_FOLDER "/cloister-fuzz"
// How many naps a child may spend without progress.
#define PATIENCE 100

static uint64_t random_state;

// SplitMix64.
static inline uint64_t random_word(void) {
    uint64_t word = random_state += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

static inline uint64_t below(uint64_t bound) { return random_word() % bound; }

#define ANY_OF(array) (array)[below(COUNT(array))]

// A number at or beside an edge where arithmetic goes wrong.
static inline uint64_t edge(void) {
    static const uint64_t edges[] = {0, PAGE, 1L << 16, 1L << 31, 1L << 32, (1L << 47) - PAGE, 1L << 47, 1UL << 63};
    static const long steps[] = {0, 0, 0, 1, -1, PAGE, -PAGE};
    uint64_t value = ANY_OF(edges);
    return value + ANY_OF(steps);
}

// A child counts its steps here. The watchdog starts with the first.
static volatile long *progress;

// Runs `attempt` in a child with no way to our output, ends it if it stalls, and returns its wait status.
static inline int run_watched(void (*attempt)(void), long patience) {
    if (!progress) progress = shared_page();
    *progress = 0;
    MUST(chmod(FUZZ_FOLDER, 0755));
    pid_t child = SPAWN({
        MUST(chdir(FUZZ_FOLDER));
        MUST(setsid());
        MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
        MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 24, 1 << 24}));
        MUST(setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 1 << 30}));
        int nothing = MUST(open("/dev/null", O_RDWR));
        for (int fd = 0; fd < 3; fd++) MUST(dup2(nothing, fd));
        attempt();
    });
    int status = 0;
    for (long seen = 0, idle = 0; MUST(waitpid(child, &status, WNOHANG | __WALL)) == 0; nap()) {
        idle = seen > 0 && seen == *progress ? idle + 1 : 0;
        seen = *progress;
        if (idle == patience) MUST(kill(child, SIGKILL));
    }
    REQUIRE(*progress > 0);
    // A child's CLONE_PARENT makes more children of ours.
    while (waitpid(-1, NULL, WNOHANG | __WALL) > 0) {}
    return status;
}

static long seed;

// Runs `try_seed` for each seed from the first argument up to the second.
static inline void for_each_seed(void (*try_seed)(void)) {
    REQUIRE(access(FUZZ_FOLDER, W_OK) == 0);
    for (seed = atol(test_argv[3]); seed < atol(test_argv[4]); seed++) {
        random_state = seed;
        try_seed();
        say("survived %ld", seed);
    }
}
