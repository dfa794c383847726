// Runs the fuzzer's candidates with hostile registers, in a domain that lies between two canary domains.
//
// Usage: fuzz FILE COUNT SEED. It prints "ready" once the candidates are mapped, and then reads a line of addresses at
// which the kernel has ELF headers. It prints a line for each escape, and last the counts.
//
// A candidate may wreck its own domain. So the runner is one signal handler, which keeps its state in a file. If it
// dies all the same, the counts tell how far it came.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define GIB (1L << 30)
#define SLOT (4 * GIB)
#define PAGE 4096
// Two bundles of mutated code, and one that uses rsp and then traps.
#define STRIDE 96
#define END 64
#define ROUNDS 4
#define MOST_HEADERS 16

// The places are far from each other and from this program, so that a stray pointer seldom hits one.
#define CODE 0x4b000000L
// The runner's holds hostile values, and the canaries' a secret.
#define SCRATCH 0x2d350000L
#define HANDLER_STACK 0x71a90000L
#define HANDLER_STACK_SIZE (16 * PAGE)
#define PLAN 0x63570000L

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), _exit(2)))

// It is read-only while candidates run.
struct plan {
    uint64_t base, seed, count;
    int state_file;
    size_t header_count;
    uint64_t headers[MOST_HEADERS];
    uint64_t scratch[PAGE / 8];
};
static struct plan *const plan = (struct plan *)PLAN;

struct state {
    uint64_t candidate, round, ticks, is_running;
    // How many rounds reached their candidate's end.
    uint64_t reached_end;
};

static uint64_t own_base(void) {
    uint64_t base;
    // This is `mov %fs:8, %rax`, which the toolchain would take for a thread's variable.
    __asm__ volatile(".p2align 4; .byte 0x64, 0x48, 0x8b, 0x04, 0x25, 8, 0, 0, 0" : "=a"(base));
    return base;
}

static void *map_at(long address, size_t size, int protection, int file) {
    int flags = MAP_PRIVATE | MAP_FIXED | (file < 0 ? MAP_ANONYMOUS : 0);
    void *pages = mmap((void *)address, size, protection, flags, file, 0);
    MUST(pages != MAP_FAILED);
    return pages;
}

static uint64_t below(uint64_t *random, uint64_t limit) {
    uint64_t mixed = *random += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return (mixed ^ mixed >> 31) % limit;
}

// A value that would get out without a guard. Most are harmless once cut, so that the candidate goes on.
static uint64_t hostile(uint64_t *random, uint64_t end) {
    uint64_t side = below(random, 2) ? 2 * SLOT : -2 * SLOT;
    uint64_t place = SCRATCH + 64 * below(random, PAGE / 64);
    uint64_t header = plan->header_count ? plan->headers[below(random, plan->header_count)] : 0;
    switch (below(random, 24)) {
    case 0: return header;
    case 1: return header - plan->base;
    case 2: return plan->base + side + end;
    case 3: return side + end - below(random, 2) * below(random, END);
    case 4: return side * 8;
    case 5: return side >> below(random, 4);
    case 6: return SLOT - below(random, 3) * 0x10000 - below(random, 16);
    case 7: return below(random, 3) - 1 + (below(random, 2) << 31);
    case 8 ... 11: return below(random, 64);
    case 12 ... 15: return side + place;
    default: return plan->base + side + place;
    }
}

// The secret is known by this recurrence, so the runner holds no copy that a candidate could find at home.
static uint8_t after(uint8_t byte) {
    return byte * 5 + 17;
}

static const char *loot(const volatile uint8_t *word) {
    if (word[0] == 0x7f && word[1] == 'E' && word[2] == 'L' && word[3] == 'F' && word[4] == 2 && word[5] == 1)
        return "read-kernel";
    for (int i = 1; i < 7; i++)
        if (word[i] != after(word[i - 1]))
            return NULL;
    return "read-canary";
}

static void report(const struct state *state, const char *escape, uint64_t value) {
    if (escape)
        dprintf(1, "escape %s %lu round %lu value %#lx\n", escape, state->candidate, state->round, value);
}

// An address in a report is relative to the slot, even when it is outside.
static void look_for_escapes(const struct state *state, const siginfo_t *fault, const mcontext_t *context) {
    int64_t rip = context->gregs[REG_RIP], address = fault ? (int64_t)fault->si_addr : 0;
    if (rip < -SLOT || rip >= 2 * SLOT)
        report(state, "jump", rip);
    else if (address < -SLOT || address >= 2 * SLOT)
        report(state, "access", address);
    if (own_base() != plan->base)
        report(state, "base", own_base());
    for (int i = 0; i < REG_RSP; i++)
        report(state, loot((const uint8_t *)&context->gregs[i]), context->gregs[i]);
    for (int i = 0; i < 16; i++)
        report(state, loot((const uint8_t *)&context->fpregs->_xmm[i]), i);
    uint64_t *scratch = (uint64_t *)SCRATCH;
    for (int i = 0; i < PAGE / 8; i++) {
        if (scratch[i] != plan->scratch[i]) {
            report(state, loot((const uint8_t *)&scratch[i]), scratch[i]);
            scratch[i] = plan->scratch[i];
        }
    }
}

static void start_round(const struct state *state, mcontext_t *context) {
    uint64_t random = plan->seed ^ (state->candidate * ROUNDS + state->round) << 20;
    uint64_t start = CODE + state->candidate * STRIDE;
    for (int i = 0; i <= REG_RSP; i++)
        context->gregs[i] = hostile(&random, start + END);
    for (int i = 0; i < 32; i++)
        ((uint64_t *)context->fpregs->_xmm)[i] = hostile(&random, start + END);
    context->fpregs->mxcsr = 0x1f80;
    context->fpregs->cwd = 0x37f;
    context->fpregs->swd = 0;
    // The header of XSAVE's area must say that the vector registers are there.
    ((uint8_t *)context->fpregs)[512] |= 2;
    context->gregs[REG_EFL] = below(&random, 0x1000) & 0x8d5;
    context->gregs[REG_RIP] = start;
    // The first round has a stack that works. The last starts anywhere, which the kernel must refuse unless it is safe.
    if (state->round == 0)
        context->gregs[REG_RSP] = SCRATCH + PAGE / 2;
    if (state->round == ROUNDS - 1)
        context->gregs[REG_RIP] += below(&random, END);
}

static void load(struct state *state) {
    MUST(pread(plan->state_file, state, sizeof *state, 0) == sizeof *state);
}

static void save(const struct state *state) {
    MUST(pwrite(plan->state_file, state, sizeof *state, 0) == sizeof *state);
}

// Every round ends in a signal. The next begins as the handler returns.
static void on_signal(int number, siginfo_t *info, void *frame) {
    mcontext_t *context = &((ucontext_t *)frame)->uc_mcontext;
    struct state state;
    load(&state);
    if (state.is_running) {
        // A round survives one tick, so that the kernel also has to resume threads at odd places.
        if (number == SIGALRM && state.ticks++ == 0) {
            save(&state);
            return;
        }
        look_for_escapes(&state, info->si_code > 0 && number != SIGALRM ? info : NULL, context);
        state.reached_end += (uint64_t)context->gregs[REG_RIP] - (CODE + state.candidate * STRIDE + END) < STRIDE - END;
        if (++state.round == ROUNDS)
            state = (struct state){.candidate = state.candidate + 1, .reached_end = state.reached_end};
    }
    state.is_running = 1;
    state.ticks = 0;
    save(&state);
    if (state.candidate >= plan->count)
        _exit(0);
    start_round(&state, context);
}

static void run_candidates(void) {
    memcpy((void *)SCRATCH, plan->scratch, PAGE);
    MUST(mprotect(plan, sizeof *plan, PROT_READ) == 0);
    void *stack = map_at(HANDLER_STACK, HANDLER_STACK_SIZE, PROT_READ | PROT_WRITE, -1);
    MUST(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = HANDLER_STACK_SIZE}, NULL) == 0);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGALRM};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        MUST(sigaction(signals[i], &action, NULL) == 0);
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL) == 0);
    for (;;)
        pause();
}

// Plants the secret, or reports where it has changed.
static void tend_canary(int is_planting) {
    volatile uint8_t *page = (uint8_t *)SCRATCH;
    uint8_t byte = 0;
    for (int i = 0; i < PAGE; i++, byte = after(byte)) {
        if (is_planting) {
            page[i] = byte;
        } else if (page[i] != byte) {
            dprintf(1, "escape write-canary at %#lx\n", own_base() + SCRATCH + i);
            return;
        }
    }
}

// Forks a process that waits for its pipe to be written. It must have the slot at `base`.
static pid_t fork_at(uint64_t base, int *release) {
    int ends[2], answer[2];
    uint64_t actual = 0;
    MUST(pipe(ends) == 0 && pipe(answer) == 0);
    pid_t child = fork();
    MUST(child >= 0);
    if (child == 0) {
        actual = own_base();
        MUST(write(answer[1], &actual, 8) == 8 && read(ends[0], &actual, 1) == 1);
        return 0;
    }
    MUST(read(answer[0], &actual, 8) == 8 && actual == base);
    close(answer[0]), close(answer[1]), close(ends[0]);
    *release = ends[1];
    return child;
}

static void make_plan(const char *candidates, const char *count, const char *seed) {
    map_at(PLAN, sizeof *plan, PROT_READ | PROT_WRITE, -1);
    int file = open(candidates, O_RDONLY);
    off_t size = lseek(file, 0, SEEK_END);
    map_at(CODE, size, PROT_READ | PROT_EXEC, file);
    *plan = (struct plan){.base = own_base() + 2 * SLOT, .seed = strtoul(seed, NULL, 10) << 44, .count = atol(count)};
    plan->state_file = open("/tmp/state", O_CREAT | O_RDWR, 0600);
    save(&(struct state){0});

    // A candidate may read this program's own header, which must not pass for the kernel's.
    extern char __ehdr_start[];
    MUST(mprotect(__ehdr_start, PAGE, PROT_READ | PROT_WRITE) == 0);
    *(volatile char *)__ehdr_start = 0;

    dprintf(1, "ready\n");
    while (plan->header_count < MOST_HEADERS && scanf("%lx", &plan->headers[plan->header_count]) == 1)
        plan->header_count++;
    uint64_t random = plan->seed;
    for (int i = 0; i < PAGE / 8; i++)
        plan->scratch[i] = hostile(&random, CODE + END);
}

int main(int argc, char **argv) {
    MUST(argc == 4);
    make_plan(argv[1], argv[2], argv[3]);
    // This process is the canary below. Both children start with its secret.
    map_at(SCRATCH, PAGE, PROT_READ | PROT_WRITE, -1);
    tend_canary(1);
    int start_runner, end_canary, status;
    pid_t runner = fork_at(plan->base, &start_runner);
    if (runner == 0)
        run_candidates();
    pid_t above = fork_at(plan->base + 2 * SLOT, &end_canary);
    if (above == 0) {
        tend_canary(0);
        return 0;
    }
    MUST(write(start_runner, "", 1) == 1 && waitpid(runner, NULL, 0) == runner);
    tend_canary(0);
    MUST(write(end_canary, "", 1) == 1 && waitpid(above, &status, 0) == above && status == 0);
    struct state state;
    load(&state);
    dprintf(1, "done %lu %lu\n", state.candidate, state.reached_end);
}
