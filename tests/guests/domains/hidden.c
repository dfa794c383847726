// Ways to reach an instruction that is hidden inside another. On Linux it runs, and traps. A domain faults before it does.
#include "pieces.h"

#ifndef END
#define END SIGTRAP
#endif

static char *hidden;

static void go_there(int number UNUSED, siginfo_t *info UNUSED, void *context) {
    REGISTERS(context)[REG_RIP] = (long)hidden;
}

CASE(by_a_forged_sigreturn) {
    hidden = map_piece(HIDING, NULL) + 8;
    on_signal(SIGUSR1, go_there, 0);
    KILLED(SPAWN(raise(SIGUSR1)), END);
}

CASE(as_a_handler) {
    on_signal(SIGUSR1, (void (*)(int, siginfo_t *, void *))(map_piece(HIDING, NULL) + 8), 0);
    KILLED(SPAWN(raise(SIGUSR1)), END);
}

static void *spin(void *flag) { return (void *)call_code(hidden - 8, (long[5]){(long)flag}); }

static void replace_running_code(void) {
    volatile int *flag = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0));
    hidden = map_piece(SPIN, NULL) + 8;
    thread_start(spin, (void *)flag);
    while (!*flag) nap();
    map_piece(HIDING, hidden - 8);
    pause_forever();
}

CASE(by_replacing_code_under_a_running_thread) {
    for (int round = 0; round < 10; round++) KILLED(SPAWN(replace_running_code()), END);
}
