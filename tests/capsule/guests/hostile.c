// It goes behind the runtime's back. The test defines SLOT_SIZE, STACK_END, FRAME and BLOCK from the layout.
#include <string.h>

#include "hostile_t.h"

enum { EREPORT = 0, EEXIT = 4, EACCEPT = 5, EMODPE = 6, HOST_CALL = 16 };
// Where the runtime's block keeps the host's way back, and where the processor keeps the host's rsp and rbp.
enum { WAY_BACK = BLOCK + 3584, HOST_RSP = FRAME + 4096 - 40, HOST_RBP = HOST_RSP + 8 };

static uint64_t *in_slot(uint64_t offset) {
    return (uint64_t *)((uint64_t)__builtin_frame_address(0) / SLOT_SIZE * SLOT_SIZE + offset);
}

static void leave(uint64_t target, uint64_t rsp, uint64_t rbp) {
    __asm__ volatile("mov %%rcx, %%rsp; mov %%rdx, %%rbp; enclu" ::"a"(EEXIT), "b"(target), "c"(rsp), "d"(rbp), "D"(HOST_CALL)
                     : "memory");
}

uint64_t peek(uint64_t address) {
    return *(volatile uint64_t *)address;
}

void poke(uint64_t address, uint64_t value) {
    *(volatile uint64_t *)address = value;
}

void exit_to(uint64_t target) {
    leave(target, *in_slot(HOST_RSP), *in_slot(HOST_RBP));
}

// The exit lands where it should, and the host's own code then returns to `target`.
void return_through_forged_stack(uint64_t target, uint64_t stack) {
    uint64_t *forged = (uint64_t *)stack;
    for (int index = 0; index < 16; index++) forged[index] = (uint64_t)(forged + 32);
    forged[9] = target;
    leave(*in_slot(WAY_BACK), (uint64_t)forged, (uint64_t)(forged + 8));
}

// EEXIT leaves 4 in rax, which is `stat`.
void exit_to_system_call(uint64_t start) {
    const uint8_t *code = (const uint8_t *)(start ? start : *in_slot(WAY_BACK));
    while (code[0] != 0x0f || code[1] != 0x05) code++;
    exit_to((uint64_t)code);
}

void system_call(void) {
    uint64_t getpid = 39;
    __asm__ volatile("syscall" : "+a"(getpid)::"rcx", "r11");
}

void spin(void) {
    for (;;) __asm__ volatile("pause");
}

void request(void) {
    withdraw(&(uint64_t){1});
}

// The runtime has the buffer's address and size, side by side, further up this stack.
uint64_t find_buffer(size_t size) {
    for (const uint64_t *word = in_slot(STACK_END) - 1; word > (uint64_t *)__builtin_frame_address(0); word--)
        if (word[0] == size && word[-1] % 4096 == 0 && word[-1] > size) return word[-1];
    return 0;
}

void forge(uint64_t buffer, const void *message, size_t length, struct list *list) {
    (void)list;
    memcpy((void *)buffer, message, length);
    exit_to(*in_slot(WAY_BACK));
}

void keep(uint64_t secret) {
    (void)secret;
}

void store(uint64_t address, const uint8_t *bytes, size_t length) {
    memcpy((void *)address, bytes, length);
}

uint64_t slot(void) {
    return (uint64_t)in_slot(0);
}

static void run_leaf(uint64_t leaf, const void *rbx, const void *rcx, void *rdx) {
    __asm__ volatile("enclu" : "+a"(leaf) : "b"(rbx), "c"(rcx), "d"(rdx) : "memory");
}

uint64_t attributes(void) {
    static _Alignas(512) uint64_t zeros[64], report[64];
    run_leaf(EREPORT, zeros, zeros, report);
    return report[6];
}

// The enclave's entry point comes before the runtime's. `leave_and_return` takes the five words, and then rbx, rsp and rbp.
__attribute__((used)) static volatile uint64_t seen, suspended;
int64_t leave_and_return(const size_t *words, uint64_t target, uint64_t rsp, uint64_t rbp);
__asm__(".globl hostile_start\n"
        "hostile_start: movq %xmm15, seen(%rip)\n"
        "    cmpq $0, suspended(%rip); je _start\n"
        "    xor %esp, %esp; xchg %rsp, suspended(%rip)\n"
        "    .irp register, r15, r14, r13, r12, rbp, rbx; pop %\\register; .endr\n"
        "    mov %rsi, %rax; ret\n"
        "leave_and_return:\n"
        "    .irp register, rbx, rbp, r12, r13, r14, r15; push %\\register; .endr\n"
        "    mov %rsp, suspended(%rip); mov %rsi, %rbx; mov %rdx, %rsp; mov %rcx, %rbp\n"
        "    mov 32(%rdi), %r9; mov 24(%rdi), %r8; mov 16(%rdi), %rdx; mov 8(%rdi), %rsi; mov (%rdi), %rdi\n"
        "    mov $4, %eax; enclu");

uint64_t seen_at_entry(void) {
    return seen;
}

int64_t ask(const size_t *words) {
    return leave_and_return(words, *in_slot(WAY_BACK), *in_slot(HOST_RSP), *in_slot(HOST_RBP));
}

void add_page(uint64_t address) {
    static const _Alignas(64) uint64_t pending[8] = {0x20b}, everything[8] = {0x207};
    run_leaf(EACCEPT, pending, (void *)address, NULL);
    run_leaf(EMODPE, everything, (void *)address, NULL);
}

uint64_t decrypt_code(const uint8_t *bytes, size_t length) {
    uint8_t code[64];
    for (size_t index = 0; index < length && index < sizeof code; index++) code[index] = bytes[index] ^ 0x5a;
    return length && length <= sizeof code ? (uint64_t)cloister_add_code(code, length) : 0;
}

uint64_t call(uint64_t code, uint64_t argument) {
    return ((uint64_t(*)(uint64_t))code)(argument);
}
