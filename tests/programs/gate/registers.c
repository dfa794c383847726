// A system call changes rax, rcx and r11, and nothing else: at any kind of site, and however signals interrupt it.
// also: static non-pie
// not as a domain: it makes raw system calls
// not on arm64: it tests the gate for x86 system calls
#include "probe.h"
#include <link.h>
#include <sys/time.h>

MOV_SITE(getppid_site, SYS_getppid);
MOV_SITE(pread_site, SYS_pread64);
MOV_SITE(nanosleep_site, SYS_nanosleep);
MOV_SITE(kill_site, SYS_kill);
MOV_SITE(fork_site, SYS_fork);
MOV_SITE(unknown_site, 1000);
SITE(wide_mov_site, "mov $110, %rax", "", 0);
SITE(distant_mov_site, "mov $110, %eax; nop; lea (%rdi), %rdi", "", 0);
SITE(compared_site, "", "cmp $-4096, %rax", ARITHMETIC_FLAGS);
SITE(read_site, "xor %eax, %eax", "cmp $-4096, %rax", ARITHMETIC_FLAGS);
SITE(bare_site, "", "", 0);
SITE(damaging_site, "mov $110, %eax", "pxor %xmm9, %xmm9", 0);

static uint64_t more_flags;

// Makes a call, and requires its result and that nothing else changed.
static bool call(struct site site, long result, size_t count, const long *number_and_arguments) {
    static const int order[] = {RAX, RDI, RSI, RDX, R10};
    scramble();
    before.registers[FLAGS] |= more_flags;
    for (size_t i = 0; i < count; i++) before.registers[order[i]] = number_and_arguments[i];
    site.run();
    if (strcmp(damage(site), "nothing")) say("FAIL: the call changed %s", damage(site)), _exit(1);
    return (long)after.registers[RAX] == result;
}

#define CALL(site, result, ...) call(site, result, COUNT(((long[]){__VA_ARGS__})), (long[]){__VA_ARGS__})

static void call_at_each_site(pid_t parent) {
    REQUIRE(CALL(getppid_site, parent, -1));
    REQUIRE(CALL(wide_mov_site, parent, -1));
    REQUIRE(CALL(distant_mov_site, parent, -1));
    REQUIRE(CALL(compared_site, parent, SYS_getppid));
    REQUIRE(CALL(bare_site, parent, SYS_getppid));
    REQUIRE(CALL(read_site, -EBADF, -1, -1));
    REQUIRE(CALL(unknown_site, -ENOSYS, -1));
}

CASE(the_probe_notices_damage) {
    scramble();
    damaging_site.run();
    EXPECT_STR(damage(damaging_site), "a vector register");
}

CASE(each_kind_of_site) {
    for (int round = 0; round < 200; round++) call_at_each_site(getppid());
    CHECK(CALL(bare_site, getppid(), SYS_getppid | 1L << 32));
}

CASE(calls_that_copy_and_block) {
    static char buffer[8000];
    int fd = MUST(open(test_program, O_RDONLY));
    struct timespec brief = {.tv_nsec = 1000000};
    for (int round = 0; round < 4; round++) {
        more_flags = round % 2 ? ALIGNMENT_FLAG : 0;
        CHECK(CALL(pread_site, 7001, -1, fd, (long)buffer + 1, 7001, 3));
        CHECK(CALL(bare_site, 7001, SYS_pread64, fd, (long)buffer + 1, 7001, 3));
        CHECK(CALL(pread_site, -EFAULT, -1, fd, (long)BAD, 7001, 3));
        CHECK(CALL(nanosleep_site, 0, -1, (long)&brief, 0));
        CHECK(CALL(bare_site, 0, SYS_nanosleep, (long)&brief, 0));
    }
}

CASE(both_sides_of_a_fork) {
    if (CALL(fork_site, 0, -1)) _exit(7);
    EXITS(after.registers[RAX], 7);
    if (CALL(bare_site, 0, SYS_fork)) _exit(7);
    EXITS(after.registers[RAX], 7);
}

static int holds_code(struct dl_phdr_info *object, UNUSED size_t size, void *address) {
    for (const Elf64_Phdr *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        bool inside = (uintptr_t)address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && inside) return true;
    }
    return false;
}

static volatile long signals;
static volatile greg_t interrupted_at;
static struct baton wake_up;

// Checks where the signal came, and leaves other values in the vector and x87 registers.
static void interrupt(int number, UNUSED siginfo_t *info, void *context) {
    interrupted_at = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    REQUIRE(dl_iterate_phdr(holds_code, (void *)interrupted_at));
    if (vector_bytes >= 32) asm volatile("vzeroall");
    if (vector_bytes == 64) asm volatile("vpxord %zmm20, %zmm20, %zmm20; kxorw %k3, %k3, %k3");
    asm volatile("pcmpeqd %%xmm3, %%xmm3; fldpi; fstp %%st" ::: "xmm3");
    if (number == SIGUSR2) baton_pass(wake_up);
    signals++;
}

CASE(a_handler_on_the_way_out) {
    on_signal(SIGUSR1, interrupt, 0);
    CHECK(CALL(kill_site, 0, -1, getpid(), SIGUSR1));
    EXPECT(interrupted_at, kill_site.end);
    CHECK(CALL(bare_site, 0, SYS_kill, getpid(), SIGUSR1));
    EXPECT(interrupted_at, bare_site.end);
}

MOV_SITE(mov_read_site, SYS_read);

CASE(a_restarted_call) {
    wake_up = baton_new();
    on_signal(SIGUSR2, interrupt, SA_RESTART);
    struct site sites[] = {mov_read_site, read_site, bare_site};
    for (size_t i = 0; i < COUNT(sites); i++) {
        pid_t us = getpid(), child = SPAWN(await_state(us, us, 'S'); MUST(kill(us, SIGUSR2)));
        char byte;
        CHECK(CALL(sites[i], 1, SYS_read, wake_up.ends[0], (long)&byte, 1));
        EXPECT(interrupted_at, sites[i].end - 2);
        EXITS(child, 0);
    }
}

// Each signal is asked for once the last has come, so that a slow machine still makes progress between them.
CASE(a_storm_of_timer_signals) {
    on_signal(SIGALRM, interrupt, 0);
    pid_t parent = getppid();
    for (long sent = 0; sent < 5000; sent++) {
        MUST(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + sent % 97}, NULL));
        while (signals == sent) sent % 2 ? call_at_each_site(parent) : (void)REQUIRE(CALL(getppid_site, parent, -1));
    }
    EXPECT(signals, 5000);
}

static void *send_signals(UNUSED void *unused) {
    for (long sent = 0; sent < 500; sent++) {
        MUST(tgkill(getpid(), getpid(), SIGUSR1));
        while (signals == sent) usleep(1);
    }
    return NULL;
}

// The loop holds little but the call, so most signals come while the thread is in the gate.
CASE(a_storm_from_another_thread) {
    on_signal(SIGUSR1, interrupt, 0);
    pid_t parent = getppid();
    REQUIRE(CALL(getppid_site, parent, -1));
    pthread_t sender = thread_start(send_signals, NULL);
    while (signals < 500) {
        getppid_site.run();
        REQUIRE(after.registers[RAX] == (uint64_t)parent && !strcmp(damage(getppid_site), "nothing"));
    }
    CHECK(!thread_join(sender));
}
