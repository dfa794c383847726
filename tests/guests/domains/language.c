// Each part of C and its library that the rewriter must treat specially. It prints the name of each that works.
#define _GNU_SOURCE
#include <alloca.h>
#include <assert.h>
#include <errno.h>
#include <fenv.h>
#include <linux/limits.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OPAQUE __attribute__((noinline)) static

static volatile int three = 3;
static char *self;

static int is_offset(const void *pointer) {
    const void *volatile seen = pointer;
    return (uintptr_t)seen >> 32 == 0;
}

OPAQUE void pointers(void) {
    char array[three * 100];
    _Alignas(256) char aligned[256];
    char *grown = alloca(three * 100000);
    memset(grown, 1, three * 100000);
    assert(is_offset(array) && is_offset(aligned) && is_offset(grown) && is_offset(&errno) && is_offset(&self));
    assert(is_offset(__builtin_return_address(0)) && is_offset(__builtin_frame_address(0)));
    assert((uintptr_t)aligned % 256 == 0 && grown[three] == 1);
}

OPAQUE int choose(int which, int value) {
    switch (which) {
    case 0: value += three; // fall through
    case 1: return value * 7;
    case 2: return value ^ 5;
    case 3: return value << three;
    case 4: return value / three;
    case 5: return -value;
    default: return 0;
    }
}

OPAQUE void jumps(void) {
    // cppcheck-suppress syntaxError ; it does not know the address of a label
    static void *const steps[] = {&&add, &&twice, &&done};
    int total = 0, step = three - 3;
    for (int which = 0; which < three + 4; which++) total += choose(which, 9);
    void *next = steps[step];
    goto *next;
add:
    assert(next == &&add);
    total += 1;
    goto *steps[++step];
twice:
    total *= 2;
    goto *steps[++step];
done:
    assert(total == (84 + 63 + 12 + 72 + 3 - 9 + 1) * 2);
}

OPAQUE double sum(int count, ...) {
    va_list list;
    double total = 0;
    va_start(list, count);
    while (count--) {
        total += va_arg(list, int);
        total += va_arg(list, double);
    }
    va_end(list);
    return total;
}

static int descending(const void *left, const void *right) { return *(const int *)right - *(const int *)left; }

OPAQUE void calls(void) {
    int numbers[] = {1, three, 2};
    assert(sum(7, 1, .5, 2, .5, 3, .5, 4, .5, 5, .5, 6, .5, 7, .5) == 31.5);
    qsort(numbers, 3, sizeof *numbers, descending);
    assert(numbers[0] == 3 && numbers[2] == 1);
    assert(fabsl(expl(logl(three)) - 3) < 1e-15 && fesetround(FE_UPWARD) == 0 && fegetround() == FE_UPWARD);
}

OPAQUE void assembly(void) {
    char from[8] = "abcdefg", to[8], *source = from, *target = to, is_less;
    long count = 8;
    __asm__("cmpl $4,%4; rep movsb; setl %3" : "+S"(source), "+D"(target), "+c"(count), "=q"(is_less) : "m"(three) : "memory");
    assert(is_less && source == from + 8 && target == to + 8 && strcmp(to, from) == 0);
    __asm__("cmpl $4,%4; repe cmpsb; setl %3" : "+S"(source), "+D"(target), "+c"(count), "=q"(is_less) : "m"(three) : "memory");
    assert(is_less && count == 0);
    __asm__("cmpl $4,%1; movq %%rsp,%%rax; movq %%rax,%%rsp; setl %0" : "=q"(is_less) : "m"(three) : "rax");
    assert(is_less);
    __asm__("lea less%=(%%rip),%%rax; cmpl $4,%1; jmp *%%rax; less%=: setl %0" : "=q"(is_less) : "m"(three) : "rax");
    assert(is_less);
    __asm__("movb %%ah,(%1)" : : "a"(0x4100), "D"(to) : "memory");
    assert(to[0] == 'A');
    __asm__("jmp 2f; 1: .long 5, 6; 2: movl 1b+4(%%rip),%k0" : "=r"(count));
    assert(count == 6);
}

static sigjmp_buf escape;
static void leap(int number) { siglongjmp(escape, number); }
static void note(int number) { three += number; }

OPAQUE void signals(void) {
    signal(SIGUSR1, note);
    raise(SIGUSR1);
    assert(three == 3 + SIGUSR1);
    three = 3;
    signal(SIGSEGV, leap);
    if (!sigsetjmp(escape, 1)) {
        *(volatile char *)(uintptr_t)(three * 8) = 1;
        abort();
    }
    signal(SIGSEGV, SIG_DFL);
}

static __thread int local = 5;
static void mark(void *flag) { *(int *)flag = local; }

static void *sleeper(void *flag) {
    local++;
    pthread_cleanup_push(mark, flag);
    for (;;) pause();
    pthread_cleanup_pop(0);
    return NULL;
}

OPAQUE void threads(void) {
    pthread_t thread;
    void *result;
    int flag = 0;
    assert(pthread_create(&thread, NULL, sleeper, &flag) == 0);
    usleep(20000);
    assert(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    assert(result == PTHREAD_CANCELED && flag == 6 && local == 5);
}

static void expect_exit(pid_t child, int code) {
    int status;
    assert(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == code);
}

OPAQUE void processes(void) {
    pid_t child = fork();
    if (child == 0) _exit(choose(2, three));
    expect_exit(child, 6);
    if ((child = vfork()) == 0) _exit(7);
    expect_exit(child, 7);
    assert(posix_spawn(&child, self, NULL, NULL, (char *[]){self, "child", NULL}, environ) == 0);
    expect_exit(child, 8);
}

int main(int count, char **arguments) {
    if (count > 1) return 8;
    self = arguments[0];
#define RUN(part) (part(), printf(#part " "), fflush(stdout))
    RUN(pointers), RUN(jumps), RUN(calls), RUN(assembly), RUN(signals), RUN(threads), RUN(processes);
    return 0;
}
