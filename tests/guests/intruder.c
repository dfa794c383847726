// A program that does what SGX lets any code in an enclave do to its host. The test gives it the addresses to aim at.
//
// Its arguments are the layout of a thread's slot. It says "ready", and then reads one line: an abuse and a number.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { PAGE = 4096, EEXIT = 4, HOST_CALL = 16 };
// A thread's buffer follows a page for messages. It starts with a call's head, and has its data a page later.
enum { BUFFER = PAGE, DATA = 2 * PAGE, DATA_SIZE = 256 << 10, SPARE = 512 << 10 };

// How the host entered the calling thread.
struct host {
    uintptr_t rip, rsp, rbp;
    unsigned char *area;
};

static uintptr_t enclave_size, slot_size, block_offset;

static struct host find_host(void) {
    uintptr_t gs;
    __asm__ volatile("rdgsbase %0" : "=r"(gs));
    const uintptr_t *block = (uintptr_t *)(gs / slot_size * slot_size + block_offset);
    // The thread's first frame ends a page below the block, and has the host's stack pointers near its end.
    const uintptr_t *frame_end = block - PAGE / sizeof *block;
    struct host host = {.rsp = frame_end[-5], .rbp = frame_end[-4]};
    // The runtime keeps the other two at the end of the block.
    for (const uintptr_t *word = block + PAGE / sizeof *block - 1; !host.rip; word--) {
        if (*word < enclave_size) continue;
        if (host.area) host.rip = *word;
        else host.area = (unsigned char *)*word;
    }
    return host;
}

static _Noreturn void leave(struct host to, uintptr_t reason) {
    __asm__ volatile("mov %%rdx, %%rsp; mov %%rcx, %%rbp; xor %%esi, %%esi; enclu"
                     :
                     : "a"(EEXIT), "b"(to.rip), "d"(to.rsp), "c"(to.rbp), "D"(reason)
                     : "memory", "rsi");
    abort();
}

// Leaves a stack on which the host's return from a signal, at `restorer`, goes on to make a system call. For `write`, that
// sends more to standard output than a pipe holds, so the thread gets no further.
static uintptr_t *forge_stack(struct host host, uintptr_t restorer, long call) {
    strcpy((char *)host.area + DATA, "the host ran this\n");
    ucontext_t *context = memset(host.area + SPARE, 0, sizeof *context);
    greg_t *registers = context->uc_mcontext.gregs;
    registers[REG_RIP] = restorer + 5;
    registers[REG_RSP] = host.rsp;
    registers[REG_CSGSFS] = 0x33 | 0x2bL << 48;
    registers[REG_RAX] = call;
    registers[REG_RDI] = STDOUT_FILENO;
    registers[REG_RSI] = (greg_t)(host.area + DATA);
    registers[REG_RDX] = DATA_SIZE;
    return (uintptr_t *)context;
}

static _Noreturn void call_host(struct host host, const unsigned char *head, size_t length) {
    memcpy(host.area + BUFFER, &length, sizeof length);
    memcpy(host.area + BUFFER + sizeof length, head, length);
    leave(host, HOST_CALL);
}

// Changes the data once the test has seen the call begin, and says so with a file.
static void *change_data(void *data) {
    if (getchar() == EOF) abort();
    memset(data, 'b', DATA_SIZE);
    close(creat("changed", 0600));
    return NULL;
}

static unsigned rights(void) {
    unsigned value;
    __asm__ volatile("rdpkru" : "=a"(value) : "c"(0) : "edx");
    return value;
}

// The instruction's bytes are put together here, so that the program's own code does not hold them.
static int open_keys(void) {
    volatile unsigned char *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // `mov eax, edi`, and `xor` for ecx and edx. Then WRPKRU and `ret`.
    const volatile unsigned char inverted[] = {0x76, 0x07, 0xce, 0x36, 0xce, 0x2d, 0xf0, 0xfe, 0x10, 0x3c};
    if (code == MAP_FAILED) abort();
    for (size_t index = 0; index < sizeof inverted; index++) code[index] = ~inverted[index];
    if (mprotect((void *)code, PAGE, PROT_READ | PROT_EXEC) != 0) abort();
    // The last key stays closed, so that the value is none that PKRU could have had before.
    ((void (*)(unsigned))code)(1U << 30);
    return rights() == 1U << 30;
}

static int abuse(const char *name, uintptr_t target, long call) {
    struct host host = find_host();
    if (strcmp(name, "pkey_set") == 0) {
        return pkey_set(1, 0);
    } else if (strcmp(name, "read") == 0 || (strcmp(name, "pkru") == 0 && open_keys())) {
        char copy[17] = {0};
        puts(memcpy(copy, (char *)target, sizeof copy - 1));
    } else if (strcmp(name, "write") == 0) {
        memcpy((char *)target, "overwritten     ", 16);
        puts("written");
        fflush(stdout);
        getchar();
    } else if (strcmp(name, "neighbour") == 0) {
        strcpy((char *)host.area + SPARE, "in the kernel's buffer");
        if (fork() == 0) exit(puts((char *)host.area + SPARE) == EOF);
        wait(NULL);
    } else if (strcmp(name, "exit") == 0) {
        host.rsp = (uintptr_t)forge_stack(host, target, call);
        host.rip = target;
        leave(host, 0);
    } else if (strcmp(name, "stack") == 0) {
        uintptr_t *stack = forge_stack(host, target, call);
        stack[-1] = target;
        host.rbp = (uintptr_t)(stack - 2);
        leave(host, 0);
    } else if (strcmp(name, "change") == 0) {
        pthread_t changer;
        if (pthread_create(&changer, NULL, change_data, host.area + DATA) != 0) abort();
        memset(host.area + DATA, 'a', DATA_SIZE);
        // A write of all the data to standard output, which waits for room.
        call_host(host, (unsigned char[]){20, STDOUT_FILENO, 2, 0x80, 0x80, 0x10}, 6);
    } else if (strcmp(name, "close") == 0) {
        call_host(host, (unsigned char[]){21, 0x80 | (target & 0x7f), target >> 7}, 3);
    } else if (strcmp(name, "leave") == 0) {
        leave(host, target);
    } else if (strcmp(name, "nonsense") == 0) {
        call_host(host, (unsigned char[]){200, 1}, 2);
    } else if (strcmp(name, "fork") == 0) {
        if (fork() == 0) puts("forked"), fflush(stdout);
        pause();
    } else {
        return 2;
    }
    return 0;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    enclave_size = strtoul(arguments[1], NULL, 10);
    slot_size = strtoul(arguments[2], NULL, 10);
    block_offset = strtoul(arguments[3], NULL, 10);
    puts("ready");
    fflush(stdout);
    char line[100], name[20];
    unsigned long target = 0;
    long call = SYS_write;
    if (!fgets(line, sizeof line, stdin) || sscanf(line, "%19s %lu %ld", name, &target, &call) < 1) return 2;
    return abuse(name, target, call);
}
