// The bases of FS and GS belong to the program.
// also: static
// not as a domain: FS and GS are not a domain's to set
// not on arm64: only x86 has FS and GS
#include "test.h"
#include <asm/prctl.h>

static long first = 111, second = 222;

// These leave errno and the rest of the C library's thread block alone, so they work whatever FS holds.
static long bare_call(long number, long a, long b) {
    asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b) : "rcx", "r11", "memory");
    return number;
}

static long patchable_getppid(void) {
    long result;
    asm volatile("mov $110, %%eax; syscall" : "=a"(result) : : "rcx", "r11", "memory");
    return result;
}

static long at_fs(void) {
    long value;
    asm volatile("mov %%fs:0, %0" : "=r"(value));
    return value;
}

static long at_gs(void) {
    long value;
    asm volatile("mov %%gs:0, %0" : "=r"(value));
    return value;
}

static long base(int request) {
    long address = -1;
    bare_call(SYS_arch_prctl, request, (long)&address);
    return address;
}

static volatile long seen_at_fs, seen_at_gs;

static void look(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {
    seen_at_fs = at_fs();
    seen_at_gs = at_gs();
}

CASE(errors) {
    EXPECT(base(ARCH_GET_FS), pthread_self());
    EXPECT(base(ARCH_GET_GS), 0);
    FAILS(syscall(SYS_arch_prctl, ARCH_GET_FS, BAD), EFAULT);
    FAILS(syscall(SYS_arch_prctl, ARCH_SET_FS, 1UL << 63), EPERM);
    FAILS(syscall(SYS_arch_prctl, ARCH_SET_GS, -PAGE), EPERM);
    FAILS(syscall(SYS_arch_prctl, 0x9999, 0), EINVAL);
}

CASE(both_survive_calls_and_signals) {
    on_signal(SIGUSR1, look, 0);
    long original = base(ARCH_GET_FS), us = getpid(), parent = getppid();
    bare_call(SYS_arch_prctl, ARCH_SET_FS, (long)&first);
    bare_call(SYS_arch_prctl, ARCH_SET_GS, (long)&second);
    bool survived = patchable_getppid() == parent && at_fs() == 111 && at_gs() == 222;
    bare_call(SYS_kill, us, SIGUSR1);
    survived &= at_fs() == 111 && at_gs() == 222;
    bare_call(SYS_arch_prctl, ARCH_SET_FS, 0);
    bool work_with_none = patchable_getppid() == parent && base(ARCH_GET_FS) == 0;
    bare_call(SYS_arch_prctl, ARCH_SET_FS, original);
    CHECK(survived && work_with_none);
    CHECK(seen_at_fs == 111 && seen_at_gs == 222);
}

ROLE(fresh) { EXPECT(base(ARCH_GET_GS), 0); }

static void *change_gs(UNUSED void *unused) {
    EXPECT(at_gs(), 111);
    MUST(syscall(SYS_arch_prctl, ARCH_SET_GS, &second));
    EXPECT(at_gs(), 222);
    return NULL;
}

CASE(gs_is_inherited_until_exec) {
    MUST(syscall(SYS_arch_prctl, ARCH_SET_GS, &first));
    thread_join(thread_start(change_gs, NULL));
    EXITS(SPAWN(change_gs(NULL)), 0);
    EXPECT(at_gs(), 111);
    EXEC_ROLE(fresh);
}

// Cloister does not offer these instructions in AT_HWCAP2, since patched code needs GS. Setting FS works all the same.
CASE(fs_set_by_instruction) {
    long original = base(ARCH_GET_FS);
    asm volatile("wrfsbase %0" : : "r"(&first) : "memory");
    patchable_getppid();
    bool survived = at_fs() == 111, reported = base(ARCH_GET_FS) == (long)&first;
    asm volatile("wrfsbase %0" : : "r"(original) : "memory");
    CHECK(survived && reported);
}
