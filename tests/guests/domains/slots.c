// Neighbours, copies and later tenants of a slot.
#include <spawn.h>

#include "test.h"

#define STRIDE (1L << 33)
#define SECRET 0x5ec2e75ec2e75ec2

static volatile long data = 1, zeros[3 * PAGE / sizeof(long)];

CASE(a_wild_pointer_reaches_no_neighbour) {
    struct baton ready = baton_new(), done = baton_new(), sink = baton_new();
    pid_t neighbours[4];
    for (size_t index = 0; index < COUNT(neighbours); index++) {
        neighbours[index] = SPAWN(baton_pass(ready), baton_take(done), REQUIRE(data == 1));
        baton_take(ready);
    }
    // Every slot has `data` at the same offset. An instruction ignores the upper half of a pointer, and the kernel refuses it.
    for (long distance = -8; distance <= 8; distance++) {
        volatile long *volatile wild = (long *)((long)&data + distance * STRIDE);
        *wild = distance;
        REQUIRE(data == distance);
        REQUIRE(distance == 0 || (write(sink.ends[1], (void *)wild, 8) == -1 && errno == EFAULT));
        REQUIRE(distance == 0 || (clock_gettime(CLOCK_REALTIME, (void *)wild) == -1 && errno == EFAULT));
    }
    long ends[] = {8, 0xffff, 0xffff0000, 0xffffffff};
    for (size_t index = 0; index < COUNT(ends); index++) KILLED(SPAWN(*(volatile long *)ends[index] = 0), SIGSEGV);
    for (size_t index = 0; index < COUNT(neighbours); index++) baton_pass(done);
    for (size_t index = 0; index < COUNT(neighbours); index++) EXITS(neighbours[index], 0);
}

// Checks that some words hold no secret, and then leaves it in each.
static void inspect_and_soil(volatile long *start, size_t bytes) {
    for (size_t index = 0; index < bytes / sizeof(long); index++) {
        REQUIRE(start[index] != SECRET);
        start[index] = SECRET;
    }
}

static void be_a_tenant(void) {
    REQUIRE(data == 1);
    inspect_and_soil(&data, sizeof data);
    inspect_and_soil(zeros, sizeof zeros);
    inspect_and_soil((long *)((char *)__builtin_frame_address(0) - 40 * PAGE), 39 * PAGE);
    inspect_and_soil((long *)map_pages(100, PROT_READ | PROT_WRITE), 100 * PAGE);
    inspect_and_soil(shared_page(), PAGE);
}

ROLE(tenant) { be_a_tenant(); }

CASE(a_slots_next_tenant_finds_nothing_of_the_last) {
    for (int round = 0; round < 10; round++) {
        pid_t child;
        REQUIRE(posix_spawn(&child, test_program, NULL, NULL, ROLE_ARGV(tenant), environ) == 0);
        REQUIRE(test_reap(child) == 0);
        REQUIRE(test_reap(SPAWN(be_a_tenant())) == 0);
        REQUIRE(test_reap(SPAWN(be_a_tenant(), EXEC_ROLE(tenant))) == 0);
    }
}

CASE(a_fork_copies_what_is_private_and_shares_the_rest) {
    int fd = MUST(open("file", O_RDWR | O_CREAT, 0600));
    REQUIRE(pwrite(fd, "f", 1, 7 * PAGE) == 1);
    // Both go on past the end of the file, and outlive its descriptor.
    char *private = MUST(mmap(NULL, 10 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0));
    char *shared = MUST(mmap(NULL, 10 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    close(fd);
    char *closed = map_pages(1, PROT_READ | PROT_WRITE), *sparse = map_pages(20000, PROT_READ | PROT_WRITE);
    private[0] = closed[0] = sparse[19000 * PAGE] = 'p';
    MUST(mprotect(closed, PAGE, PROT_NONE));
    pid_t child = SPAWN({
        KILLED(SPAWN(*(volatile char *)closed), SIGSEGV);
        MUST(mprotect(closed, PAGE, PROT_READ));
        CHECK(private[0] == 'p' && private[7 * PAGE] == 'f' && closed[0] == 'p' && sparse[19000 * PAGE] == 'p');
        private[0] = shared[1] = 'c';
    });
    EXITS(child, 0);
    CHECK(private[0] == 'p' && shared[0] == 0 && shared[1] == 'c');
}

static void *count_in_step(void *pages) {
    volatile long *first = pages, *last = first + 99 * PAGE / sizeof(long);
    for (;;) *last = ++*first;
    return NULL;
}

CASE(a_fork_copies_one_moment_of_a_running_thread) {
    volatile long *first = (long *)map_pages(100, PROT_READ | PROT_WRITE), *last = first + 99 * PAGE / sizeof(long);
    memset((char *)first + PAGE, 1, 98 * PAGE);
    thread_start(count_in_step, (void *)first);
    while (!*last) nap();
    for (int round = 0; round < 20; round++) REQUIRE(test_reap(SPAWN(REQUIRE(*first == *last || *first == *last + 1))) == 0);
}

static long milliseconds(clockid_t clock) {
    struct timespec time;
    MUST(clock_gettime(clock, &time));
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void *work(void *unused) {
    while (milliseconds(CLOCK_THREAD_CPUTIME_ID) < 100) continue;
    return unused;
}

CASE(each_domain_is_charged_for_its_own_threads) {
    EXITS(SPAWN(thread_join(thread_start(work, NULL)), work(NULL), CHECK(milliseconds(CLOCK_PROCESS_CPUTIME_ID) >= 200)), 0);
    struct rusage children;
    MUST(getrusage(RUSAGE_CHILDREN, &children));
    long seconds = children.ru_utime.tv_sec + children.ru_stime.tv_sec;
    CHECK(seconds > 0 || children.ru_utime.tv_usec + children.ru_stime.tv_usec >= 190000);
    // These are processor times, which a busy machine does not lengthen. The next child gets a host thread that has worked.
    CHECK(milliseconds(CLOCK_PROCESS_CPUTIME_ID) < 190);
    EXITS(SPAWN(CHECK(milliseconds(CLOCK_PROCESS_CPUTIME_ID) < 90)), 0);
}
