// What a domain can and cannot do with its registers, at the gate and in signal frames.
#include <sys/time.h>

#include "pieces.h"

#define SLOT (1L << 32)
#define TRAP_FLAG 0x100
#define DIRECTION_FLAG 0x400
#define ALIGNMENT_FLAG 0x40000

static volatile long wanted, seen, count;
static volatile int is_over;

static void set_rip(int number UNUSED, siginfo_t *info UNUSED, void *context) { REGISTERS(context)[REG_RIP] = wanted; }

// Tells a refusal of the context at `wanted` from a fault that came of running there.
static void exit_if_refused(int number UNUSED, siginfo_t *info UNUSED, void *context) {
    _exit(REGISTERS(context)[REG_RIP] == wanted ? 7 : 8);
}

CASE(sigreturn_goes_neither_into_a_guard_nor_out_of_the_slot) {
    long code = (long)map_piece(HIDING, NULL), targets[] = {code + 15, code + 24, code + 2 * SLOT, code - 2 * SLOT};
    on_signal(SIGUSR1, set_rip, 0);
    on_signal(SIGSEGV, exit_if_refused, 0);
    for (size_t index = 0; index < COUNT(targets); index++) {
        wanted = targets[index];
        EXITS(SPAWN(raise(SIGUSR1)), 7);
    }
    // The start of the guard is a proper place, and it jumps to where nothing is mapped.
    wanted = code + 7;
    EXITS(SPAWN(raise(SIGUSR1)), 8);
}

CASE(a_system_call_returns_to_no_hidden_instruction) {
    wanted = (long)map_piece(HIDING, NULL) + 8;
    on_signal(SIGSEGV, exit_if_refused, 0);
    EXITS(SPAWN(CALL(CALL_GATE, 0, 0, 0, SYS_getpid, wanted)), 7);
    // Both sides of a clone go on there. This process is given the second as its own child.
    pid_t first = SPAWN(CALL(CALL_GATE, CLONE_PARENT | SIGCHLD, 0, 0, SYS_clone, wanted));
    EXITS(first, 7);
    int status;
    CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

static void ignore(int number UNUSED, siginfo_t *info UNUSED, void *context UNUSED) {}

CASE(nor_does_it_restart_at_one) {
    long after = (long)map_piece(HIDING, NULL) + 12;
    struct baton never = baton_new();
    wanted = after - 2;
    on_signal(SIGSEGV, exit_if_refused, 0);
    on_signal(SIGUSR1, ignore, SA_RESTART);
    pid_t child = SPAWN(CALL(CALL_GATE, never.ends[0], (long)&seen, 1, SYS_read, after));
    await_state(child, child, 'S');
    MUST(kill(child, SIGUSR1));
    EXITS(child, 7);
}

static char text[4000];
static struct baton channel;

// The call returns to offset 0, where the process dies.
static void write_with_flags(int number UNUSED, siginfo_t *info UNUSED, void *context) {
    greg_t *registers = REGISTERS(context);
    registers[REG_RIP] = (long)map_piece(CALL_GATE, NULL);
    registers[REG_RDI] = channel.ends[1];
    registers[REG_RSI] = (long)text + 1;
    registers[REG_RDX] = sizeof text - 1;
    registers[REG_RCX] = SYS_write;
    registers[REG_R8] = 0;
    registers[REG_EFL] |= TRAP_FLAG | DIRECTION_FLAG | ALIGNMENT_FLAG;
}

CASE(the_kernel_runs_with_none_of_a_domains_flags) {
    char copy[sizeof text];
    for (size_t index = 0; index < sizeof text; index++) text[index] = (char)index;
    channel = baton_new();
    on_signal(SIGUSR1, write_with_flags, 0);
    KILLED(SPAWN(raise(SIGUSR1)), SIGSEGV);
    close(channel.ends[1]);
    EXPECT(read(channel.ends[0], copy, sizeof copy), sizeof text - 1);
    CHECK(!memcmp(copy, text + 1, sizeof text - 1));
}

static void set_floating_point(int number UNUSED, siginfo_t *info UNUSED, void *context) {
    fpregset_t state = ((ucontext_t *)context)->uc_mcontext.fpregs;
    // Every exception is raised and none masked. The x87 unit would deliver them at its next instruction.
    state->cwd = 0x340;
    state->swd = 0x80bf;
    state->mxcsr = wanted;
    ((uint8_t *)state)[512] |= 3;
}

static void fork_and_write(void) { EXITS(SPAWN(write_file("file", "text", 0600)), 0); }

CASE(nor_with_its_floating_point_exceptions) {
    on_signal(SIGUSR1, set_floating_point, 0);
    wanted = 0x3f;
    EXITS(SPAWN(raise(SIGUSR1), fork_and_write()), 0);
    wanted = 1L << 31;
    KILLED(SPAWN(raise(SIGUSR1)), SIGSEGV);
}

CASE(the_gate_needs_no_stack) {
    long stacks[] = {0, 1, SLOT - 1, (long)map_pages(1, PROT_NONE) + PAGE / 2};
    for (size_t index = 0; index < COUNT(stacks); index++) EXPECT(CALL(CALL_ON_STACK, stacks[index]), getpid());
}

static void exit_if_at_address(int number UNUSED, siginfo_t *info, void *context UNUSED) {
    _exit((long)info->si_addr == wanted ? 7 : 8);
}

CASE(from_either_end_of_the_slot_the_stack_pointer_reaches_only_a_guard) {
    MUST(sigaltstack(&(stack_t){.ss_sp = map_pages(16, PROT_READ | PROT_WRITE), .ss_size = 16 * PAGE}, NULL));
    on_signal(SIGSEGV, exit_if_at_address, SA_ONSTACK);
    wanted = SLOT - 8 + 0x7ffffff8;
    EXITS(SPAWN(CALL(REACH_UP, SLOT - 8)), 7);
    wanted = -0x80000000L;
    EXITS(SPAWN(CALL(REACH_DOWN, 0)), 7);
}

static void open_page(int number UNUSED, siginfo_t *info, void *context) {
    seen = REGISTERS(context)[REG_RIP];
    MUST(mprotect(info->si_addr, PAGE, PROT_READ | PROT_WRITE));
}

CASE(a_fault_inside_a_guard_goes_on_from_its_start) {
    char *code = map_piece(FILL, NULL), *pages = map_pages(3, PROT_READ | PROT_WRITE);
    MUST(mprotect(pages + PAGE, PAGE, PROT_NONE));
    on_signal(SIGSEGV, open_page, 0);
    call_code(code, (long[5]){(long)pages, 2 * PAGE});
    EXPECT(seen, code + 32);
    EXPECT(strlen(pages), 2 * PAGE);
}

static void note_place(int number UNUSED, siginfo_t *info UNUSED, void *context) {
    const greg_t *registers = REGISTERS(context);
    REQUIRE((registers[REG_RIP] | registers[REG_RSP]) >> 32 == 0);
    if (registers[REG_RIP] / PAGE == wanted / PAGE && ++count == 300) is_over = 1;
    if (!is_over) MUST(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200}, NULL));
}

CASE(a_storm_of_signals_breaks_no_guard) {
    char buffer[8], *code = map_piece(GUARDS, NULL);
    wanted = (long)code;
    on_signal(SIGALRM, note_place, 0);
    raise(SIGALRM);
    EXPECT(call_code(code, (long[5]){(long)&is_over, (long)buffer}), 0);
}

CASE(a_system_call_leaves_nothing_of_the_kernels_in_a_register) {
    static struct {
        _Alignas(16) char extended[512];
        unsigned long kept[13], rcx, r11;
    } before, after;
    char *code = map_piece(SNAPSHOTS, NULL), out[512];
    long calls[][2] = {{SYS_getpid, 0}, {SYS_uname, (long)out}, {SYS_pipe, (long)out}, {SYS_sched_yield, 0}, {-1, 0}};
    for (size_t index = 0; index < COUNT(calls); index++) {
        call_code(code, (long[5]){(long)&before, (long)&after, calls[index][0], calls[index][1]});
        CHECK(before.extended[160] == -1 && !memcmp(before.extended, after.extended, sizeof before.extended));
        CHECK(!memcmp(before.kept, after.kept, sizeof before.kept));
        CHECK(after.rcx - (long)code < PAGE && (after.r11 & ~0x8d5) == 0x202);
    }
}
