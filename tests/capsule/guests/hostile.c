// It goes behind the runtime's back. The test defines SLOT_SIZE, STACK_END, FRAME and BLOCK from the layout.
#include <string.h>

#include "hostile_t.h"

enum { EEXIT = 4, HOST_CALL = 16 };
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
void return_through_forged_stack(uint64_t target) {
    uint64_t *forged = (uint64_t *)*in_slot(HOST_RSP) - 64;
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
