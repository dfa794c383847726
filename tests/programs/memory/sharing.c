// Shared pages that several processes, or several addresses, use at once.
#include "memory.h"
#include <pthread.h>
#include <stdint.h>

enum { WORKERS = 3, ROUNDS = 2000 };

#ifdef __x86_64__
static void relax(void) { __builtin_ia32_pause(); }
static void move_word(void *to, const void *from) { __asm__ volatile("movsq" : "+D"(to), "+S"(from) : : "memory"); }
static void raise_four_bytes(char *at) { __asm__ volatile("addl $0x01010101, (%0)" : : "r"(at) : "memory", "cc"); }
#else
static void relax(void) { __asm__ volatile("yield"); }
static void move_word(void *to, const void *from) { *(volatile long *)to = *(const volatile long *)from; }
static void raise_four_bytes(char *at) { *(volatile int *)at += 0x01010101; }
#endif

static void *shared_pages(long count) {
    return MUST(mmap(NULL, count * PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

// Runs `work` in several processes that start together.
static void at_once(void (*work)(char *pages, int worker), char *pages) {
    int *arrived = shared_pages(1);
    pid_t workers[WORKERS];
    for (int worker = 0; worker < WORKERS; worker++) {
        workers[worker] = SPAWN(__atomic_add_fetch(arrived, 1, __ATOMIC_SEQ_CST);
                                while (__atomic_load_n(arrived, __ATOMIC_SEQ_CST) < WORKERS) sched_yield();
                                work(pages, worker));
    }
    for (int worker = 0; worker < WORKERS; worker++) EXITS(workers[worker], 0);
}

static void count_under_a_spinlock(char *pages, UNUSED int worker) {
    for (int round = 0; round < ROUNDS; round++) {
        while (__atomic_test_and_set(pages, __ATOMIC_ACQUIRE)) relax();
        ++*(volatile long *)(pages + PAGE);
        __atomic_clear(pages, __ATOMIC_RELEASE);
    }
}

CASE(a_spinlock_guards_another_page) {
    char *pages = shared_pages(2);
    at_once(count_under_a_spinlock, pages);
    EXPECT(*(long *)(pages + PAGE), WORKERS * ROUNDS);
}

struct turns {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int taken;
};

static void take_turns(char *pages, int worker) {
    struct turns *turns = (struct turns *)pages;
    for (int round = 0; round < 30; round++) {
        pthread_mutex_lock(&turns->lock);
        while (turns->taken % WORKERS != worker) pthread_cond_wait(&turns->changed, &turns->lock);
        turns->taken++;
        pthread_cond_broadcast(&turns->changed);
        pthread_mutex_unlock(&turns->lock);
    }
}

CASE(processes_take_turns_by_a_condition) {
    struct turns *turns = shared_pages(1);
    pthread_mutexattr_t lock;
    pthread_condattr_t condition;
    REQUIRE(pthread_mutexattr_init(&lock) == 0 && pthread_mutexattr_setpshared(&lock, PTHREAD_PROCESS_SHARED) == 0);
    REQUIRE(pthread_condattr_init(&condition) == 0);
    REQUIRE(pthread_condattr_setpshared(&condition, PTHREAD_PROCESS_SHARED) == 0);
    REQUIRE(pthread_mutex_init(&turns->lock, &lock) == 0 && pthread_cond_init(&turns->changed, &condition) == 0);
    at_once(take_turns, (char *)turns);
    EXPECT(turns->taken, WORKERS * 30);
}

static void move_across_edges(char *pages, int worker) {
    char *low = pages + PAGE - 4, *high = pages + 3 * PAGE - 4;
    for (int round = 0; round < ROUNDS; round++) move_word(worker % 2 ? low : high, worker % 2 ? high : low);
}

CASE(each_instruction_needs_four_pages) {
    char *pages = memset(shared_pages(4), 'x', 4 * PAGE);
    at_once(move_across_edges, pages);
    CHECK(memcmp(pages, pages + 1, 4 * PAGE - 1) == 0);
}

CASE(one_page_twice_makes_a_ring) {
    int fd = MUST(memfd_create("ring", 0));
    MUST(ftruncate(fd, PAGE));
    char *ring = map_pages(2, PROT_NONE);
    for (int i = 0; i < 2; i++) MUST(mmap(ring + i * PAGE, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, 0));
    move_word(ring + PAGE - 3, "abcdefgh");
    CHECK(memcmp(ring + 2 * PAGE - 3, "abc", 3) == 0 && memcmp(ring, "defgh", 5) == 0);
    move_word(ring + PAGE + 16, ring);
    EXPECT_STR(ring + 16, "defgh");
    EXITS(SPAWN(raise_four_bytes(ring + PAGE - 2)), 0);
    CHECK(byte_in_file(fd, PAGE - 1) == 'd' && byte_in_file(fd, 0) == 'e' && byte_in_file(fd, 2) == 'f');
}

enum { COUNTERS = 64 };

static void *raise_counters_in_order(void *pages) {
    for (;;) {
        for (long i = 0; i < COUNTERS; i++) ++*(volatile long *)((char *)pages + i * PAGE);
    }
    return NULL;
}

static bool is_one_instant(const char *pages) {
    long first = *(const long *)pages, previous = first;
    for (long i = 1; i < COUNTERS; i++) {
        long count = *(const long *)(pages + i * PAGE);
        if (count > previous || count < first - 1) return false;
        previous = count;
    }
    return true;
}

CASE(a_fork_sees_one_instant_of_another_thread) {
    char *pages = map_pages(COUNTERS, READ_WRITE);
    thread_start(raise_counters_in_order, pages);
    while (*(volatile long *)pages < 2) nap();
    for (int round = 0; round < 5; round++) EXITS(SPAWN(REQUIRE(is_one_instant(pages))), 0);
}
