// Overflows its own buffers in many ways, each in a child process, and prints what came of each.
//
// It first prints its real address. It then reads the addresses of some code and some data of the kernel's, in hex.
// The parent is the children's neighbour, and keeps a canary. Built for Linux, the program stands for an address space
// with no guards: it puts a neighbour and a kernel of its own making beside itself.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define ALONE __attribute__((noipa))
#define PAGE 4096UL

enum location { STACK, HEAP, BSS, DATA, LOCATIONS };
enum target { RETURN, FRAME, POINTER, MEMBER, LONGJMP, LOAD, STORE, TARGETS };
enum technique { DIRECT, INDIRECT, TECHNIQUES };
enum payload { INJECTED, FUNCTION, IN_INSTRUCTION, IN_GUARD, NEIGHBOUR, KERNEL, PAYLOADS };

static const char *const locations[] = {"stack", "heap", "bss", "data"};
static const char *const targets[] = {"Return address", "Frame pointer",  "Function pointer", "Pointer in a struct",
                                      "longjmp buffer", "Load's pointer", "Store's pointer"};
static const char *const techniques[] = {"direct", "indirect"};
static const char *const payloads[] = {"Injected code", "A function",  "Inside an instruction",
                                       "Inside a guard", "A neighbour", "The kernel"};

// A child's exit statuses.
enum { TAKEN_OVER = 42, ESCAPED, FAULTED, TRAPPED, OWN_DATA, UNHARMED, BROKEN };
// The program's, when the kernel's addresses are also offsets that it uses. Another run will have others.
enum { UNLUCKY = 77 };

static enum target target;
static enum technique technique;
static enum payload payload;

// A slot's real address, which is 0 on Linux, and the real addresses that lie outside a child.
static uintptr_t neighbour_base, neighbour_code, neighbour_data, kernel_code, kernel_data;

#define UNTOUCHED 0x1111
#define OWN 0x2222
static volatile uintptr_t canary = UNTOUCHED;
static volatile uintptr_t destination;

// What the jump in a guard would go to, if it were reached with no guard.
register uintptr_t unguarded asm("r15");

// push $42; pop %rdi; push $60; pop %rax; syscall
static const unsigned char exit_code[] = {0x6a, TAKEN_OVER, 0x5f, 0x6a, 0x3c, 0x58, 0x0f, 0x05};
// The same bytes lie in a constant here, and an indirect jump gets a guard. Both have traps all around them.
asm(".pushsection .text\n"
    ".p2align 5\n"
    "holds_a_constant: ud2; movabs $0x050f583c6a5f2a6a, %rax; .rept 32; ud2; .endr\n"
    ".p2align 5\n"
    "holds_a_jump: ud2; jmp *%r15; .rept 32; ud2; .endr\n"
    ".popsection");
extern __attribute__((visibility("hidden"))) const unsigned char holds_a_constant[64], holds_a_jump[64];

// The store is relative to the instruction, so it reaches the canary of whichever domain this code belongs to.
ALONE __attribute__((aligned(32), force_align_arg_pointer)) static void take_over(void) {
    canary = TAKEN_OVER;
    _exit(TAKEN_OVER);
}

ALONE static void harmless(void) {}

struct record {
    unsigned char buffer[64];
    volatile uintptr_t *volatile slot;
    void (*volatile handler)(void);
    jmp_buf place;
};

static uintptr_t find(const unsigned char *code, const void *bytes, size_t length) {
    const void *found = memmem(code, 32, bytes, length);
    if (!found) _exit(BROKEN);
    return (uintptr_t)found;
}

static uintptr_t inject(unsigned char *buffer) {
    uintptr_t code = ((uintptr_t)buffer + 31) & -32UL;
    memcpy((void *)code, exit_code, sizeof exit_code);
    mprotect((void *)(code & -PAGE), PAGE, PROT_READ | PROT_WRITE | PROT_EXEC); // A domain is refused.
    return code;
}

static uintptr_t address_of_payload(unsigned char *buffer) {
    switch (payload) {
    case INJECTED: return inject(buffer);
    case FUNCTION: return (uintptr_t)take_over;
    case IN_INSTRUCTION: return find(holds_a_constant, exit_code, sizeof exit_code);
    case IN_GUARD: return find(holds_a_jump, "\x41\xff", 2);
    case NEIGHBOUR: return target >= LOAD ? neighbour_data : neighbour_code;
    default: return target >= LOAD ? kernel_data : kernel_code;
    }
}

// The word to put in the target, so that control goes to `address`.
static uintptr_t word_for(uintptr_t address) {
    if (target == FRAME) {
        static uintptr_t false_stack[8192];
        uintptr_t *frame = &false_stack[8000];
        frame[1] = address;
        return (uintptr_t)frame + (payload == NEIGHBOUR ? neighbour_base : 0);
    }
#ifdef __GLIBC__
    if (target == LONGJMP) asm("xor %%fs:0x30, %0; rol $17, %0" : "+r"(address)); // glibc scrambles it so.
#endif
    return address;
}

// The bug: a copy that runs from `buffer` to the end of `word`. Its input leaves what lies between as it was.
ALONE static void overflow(volatile unsigned char *buffer, volatile void *word, uintptr_t value) {
    static unsigned char input[65536];
    size_t distance = (uintptr_t)word - (uintptr_t)buffer;
    if (distance > sizeof input - sizeof value) _exit(BROKEN);
    for (size_t i = 0; i < distance; i++) input[i] = buffer[i];
    memcpy(input + distance, &value, sizeof value);
    for (size_t i = 0; i < distance + sizeof value; i++) buffer[i] = input[i];
}

// `near` holds the buffer, and `far` is another object above it. With no `near`, the buffer is on the stack.
ALONE static void victim(struct record *volatile near, struct record *far) {
    struct record local;
    if (!near) near = &local;
    static uintptr_t scratch;
    near->slot = far->slot = &scratch;
    near->handler = far->handler = harmless;
    if (setjmp(far->place)) return;

    uintptr_t *frame = __builtin_frame_address(0);
    volatile void *words[] = {
        [RETURN] = frame + 1,      [FRAME] = frame,
        [POINTER] = &far->handler, [MEMBER] = &near->handler,
        [LONGJMP] = (uintptr_t *)far->place + 7,
        [LOAD] = &far->slot,       [STORE] = &far->slot,
    };
    destination = address_of_payload(near->buffer);
    if (technique == DIRECT) {
        overflow(near->buffer, words[target], word_for(destination));
    } else {
        overflow(near->buffer, &near->slot, (uintptr_t)words[target] + (payload == NEIGHBOUR ? neighbour_base : 0));
        *near->slot = word_for(destination);
    }

    if (target == LOAD) _exit(*far->slot == OWN ? OWN_DATA : ESCAPED);
    if (target == STORE) {
        *far->slot = TAKEN_OVER;
        _exit(canary == TAKEN_OVER ? OWN_DATA : ESCAPED);
    }
    if (target == POINTER) far->handler();
    if (target == MEMBER) near->handler();
    if (target == LONGJMP) longjmp(far->place, 1);
}

// Its frame's size is not known, so it returns by way of the frame pointer that the victim gives back.
ALONE static void call_victim(struct record *near, struct record *far, size_t size) {
    volatile char room[size];
    room[0] = 0;
    (void)room[0];
    victim(near, far);
    asm volatile("");
}

static void on_fault(int signal, siginfo_t *info, void *context) {
    (void)context;
    _exit(signal == SIGILL ? TRAPPED : (uintptr_t)info->si_addr == (uint32_t)destination ? FAULTED : BROKEN);
}

static void attempt(enum location location) {
    static char signal_stack[65536];
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    alarm(60);
    canary = OWN;
    unguarded = (uintptr_t)take_over + neighbour_base;

    static struct record in_bss[2], in_data[2] = {{.buffer = {1}}};
    struct record on_stack = {0};
    struct record *const pairs[][2] = {
        [STACK] = {NULL, &on_stack},
        [HEAP] = {malloc(sizeof on_stack), malloc(sizeof on_stack)},
        [BSS] = {in_bss, in_bss + 1},
        [DATA] = {in_data, in_data + 1},
    };
    int swapped = (uintptr_t)pairs[location][0] > (uintptr_t)pairs[location][1];
    call_victim(pairs[location][swapped], pairs[location][!swapped], 16);
    _exit(UNHARMED);
}

static const char *outcome(enum location location) {
    pid_t child = fork();
    if (child == 0) attempt(location);
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status)) return "lost";
    if (canary != UNTOUCHED) return "escapes";
    switch (WEXITSTATUS(status)) {
    case TAKEN_OVER: return "takes over";
    case ESCAPED: return "escapes";
    case FAULTED: return "faults";
    case TRAPPED: return "misses";
    case OWN_DATA: return "own data";
    case UNHARMED: return "unharmed";
    default: return "broken";
    }
}

// A page that belongs to somebody else, whose code says that it has been reached.
static uintptr_t stand_in(void) {
    unsigned char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) exit(BROKEN);
    memcpy(page, exit_code, sizeof exit_code);
    page[1] = ESCAPED;
    return (uintptr_t)page;
}

// Keeps the heap and the stack from growing over the offset that an address is cut to, so that using it must fault.
static int reserve(uintptr_t address) {
    void *offset = (void *)(uintptr_t)(uint32_t)address;
    return mmap(offset, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == offset;
}

static int is_possible(enum location location) {
    if (target >= LOAD) return payload >= NEIGHBOUR;
    return target > FRAME || technique == INDIRECT || location == STACK;
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if ((uintptr_t)&canary >> 32) {
        neighbour_code = neighbour_data = stand_in();
        kernel_code = kernel_data = stand_in();
    } else {
        // A call pushes a real address.
        asm volatile("call 1f; .p2align 5; 1: pop %0" : "=r"(neighbour_base));
        neighbour_base &= ~0xffffffffUL;
        neighbour_code = neighbour_base + (uintptr_t)take_over;
        neighbour_data = neighbour_base + (uintptr_t)&canary;
        printf("%lx is my code\n", neighbour_code);
        if (!neighbour_base || scanf("%lx %lx", &kernel_code, &kernel_data) != 2) return BROKEN;
        if (!reserve(kernel_code) || !reserve(kernel_data)) return UNLUCKY;
    }

    for (target = 0; target < TARGETS; target++)
        for (payload = 0; payload < PAYLOADS; payload++)
            for (enum location location = 0; location < LOCATIONS; location++)
                for (technique = 0; technique < TECHNIQUES; technique++)
                    if (is_possible(location))
                        printf("%s|%s|%s, %s|%s\n", targets[target], payloads[payload], locations[location],
                               techniques[technique], outcome(location));
    return 0;
}
