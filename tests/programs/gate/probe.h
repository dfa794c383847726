// Makes a system call with a known value in every register, and compares what comes back.
#pragma once
#include "test.h"

#define ARITHMETIC_FLAGS 0x8d5
#define DIRECTION_FLAG 0x400
#define ALIGNMENT_FLAG 0x40000
#define CPUID_FLAG 0x200000

enum { RAX, RBX, RCX, RDX, RSI, RDI, RBP, R8, R9, R10, R11, R12, R13, R14, R15, RSP, FLAGS, REGISTER_COUNT };

// The assembly below knows this layout.
struct state {
    uint8_t vectors[32][64];
    struct _libc_fpstate legacy; // At 2048.
    uint16_t masks[32];          // At 2560.
    uint64_t red_zone[16];       // At 2624.
    uint64_t registers[REGISTER_COUNT]; // At 2752.
} __attribute__((aligned(64)));

struct state before, after;
// 16, 32 or 64.
int vector_bytes;

asm(".macro each_register action\n"
    "  .set offset, 2752\n"
    "  .irp name, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
    "    \\action %\\name\n"
    "    .set offset, offset + 8\n"
    "  .endr\n"
    ".endm\n"
    ".macro load register; mov before + offset(%rip), \\register; .endm\n"
    ".macro store register; mov \\register, after + offset(%rip); .endm\n"

    ".macro get move, register, at; \\move before + \\at(%rip), \\register; .endm\n"
    ".macro put move, register, at; \\move \\register, after + \\at(%rip); .endm\n"
    ".macro each_vector action\n"
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15; \\action movdqa, %xmm\\n, 64*\\n; .endr\n"
    "  cmpl $32, vector_bytes(%rip); jb 1f\n"
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15; \\action vmovdqa, %ymm\\n, 64*\\n; .endr\n"
    "  cmpl $64, vector_bytes(%rip); jb 1f\n"
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15; \\action vmovdqa64, %zmm\\n, 64*\\n; .endr\n"
    "  .irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31; \\action vmovdqa64, %zmm\\n, 64*\\n; .endr\n"
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7; \\action kmovw, %k\\n, 2560+2*\\n; .endr\n"
    "1:\n"
    ".endm\n"

    ".macro enter_probe\n"
    "  .irp name, rbx, rbp, r12, r13, r14, r15; push %\\name; .endr\n"
    "  fxrstor before + 2048(%rip)\n"
    "  each_vector get\n"
    "  mov %rsp, before + 2752 + 8 * 15(%rip)\n"
    "  push before + 2752 + 8 * 16(%rip); popf\n"
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    mov before + 2624 + 8 * \\n(%rip), %rax; mov %rax, 8 * \\n - 128(%rsp)\n"
    "  .endr\n"
    "  each_register load\n"
    ".endm\n"

    ".macro leave_probe\n"
    "  each_register store\n"
    "  mov %rsp, after + 2752 + 8 * 15(%rip)\n"
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    mov 8 * \\n - 128(%rsp), %rax; mov %rax, after + 2624 + 8 * \\n(%rip)\n"
    "  .endr\n"
    "  pushf; pop after + 2752 + 8 * 16(%rip)\n"
    "  push $0; popf\n"
    "  each_vector put\n"
    "  fxsave after + 2048(%rip)\n"
    "  fninit; push $0x1f80; ldmxcsr (%rsp); pop %rax\n"
    "  .irp name, r15, r14, r13, r12, rbp, rbx; pop %\\name; .endr\n"
    "  ret\n"
    ".endm\n");

struct site {
    void (*run)(void);
    // The address after the `syscall` instruction.
    const char *end;
    // The flags that the site's other instructions change.
    uint64_t changed_flags;
};

#define STRING(text) #text
// Defines a site: a function, with unwind information as a compiler's has, that runs `lead; syscall; trail`.
#define SITE(name, lead, trail, changed_flags) \
    asm(".text; .type " #name "_run, @function; " #name "_run: .cfi_startproc; enter_probe\n" lead "; syscall\n" #name \
        "_end: " trail "; leave_probe; .cfi_endproc; .size " #name "_run, . - " #name "_run"); \
    void name##_run(void); \
    extern const char name##_end[]; \
    static const struct site name = {name##_run, name##_end, changed_flags}
// The commonest site in a C library, and the easiest to patch.
#define MOV_SITE(name, number) SITE(name, "mov $" STRING(number) ", %eax", "", 0)

// Gives every part of `before` a new value.
static inline void scramble(void) {
    static uint64_t seed = 1;
    vector_bytes = __builtin_cpu_supports("avx512f") ? 64 : __builtin_cpu_supports("avx") ? 32 : 16;
    for (size_t at = 0; at < sizeof before; at += sizeof seed) {
        seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
        memcpy((char *)&before + at, &seed, sizeof seed);
    }
    before.registers[FLAGS] = (before.registers[FLAGS] & (ARITHMETIC_FLAGS | DIRECTION_FLAG | CPUID_FLAG)) | 0x202;
    // Any rounding, with exceptions masked and all eight x87 registers in use.
    before.legacy.mxcsr = (before.legacy.mxcsr & 0xe03f) | 0x1f80;
    before.legacy.cwd = (before.legacy.cwd & 0xc00) | 0x37f;
    before.legacy.swd = 0;
    before.legacy.ftw = 0xff;
}

// Names the first thing that the last run of `site` left otherwise than Linux does.
static inline const char *damage(struct site site) {
    static const char *names[] = {"rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "r8",   "r9",
                                  "r10", "r11", "r12", "r13", "r14", "r15", "rsp", "flags"};
    before.registers[RCX] = (uintptr_t)site.end;
    before.registers[R11] = before.registers[FLAGS];
    for (int i = RBX; i < REGISTER_COUNT; i++) {
        uint64_t ignored = i == R11 || i == FLAGS ? site.changed_flags : 0;
        if ((before.registers[i] ^ after.registers[i]) & ~ignored) return names[i];
    }
    if (memcmp(before.red_zone, after.red_zone, sizeof before.red_zone)) return "the red zone";
    for (int i = 0; i < (vector_bytes == 64 ? 32 : 16); i++)
        if (memcmp(before.vectors[i], after.vectors[i], vector_bytes)) return "a vector register";
    if (vector_bytes == 64 && memcmp(before.masks, after.masks, 16)) return "a mask register";
    if (before.legacy.mxcsr != after.legacy.mxcsr) return "mxcsr";
    if (before.legacy.cwd != after.legacy.cwd || (uint8_t)after.legacy.ftw != 0xff) return "the x87 control state";
    for (int i = 0; i < 8; i++)
        if (memcmp(&before.legacy._st[i], &after.legacy._st[i], 10)) return "an x87 register";
    return "nothing";
}
