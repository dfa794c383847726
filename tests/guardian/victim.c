// Keeps a secret in its memory and its registers. It writes its address, and then answers each command with a letter:
// `i` if all is as it left it, and otherwise `a`.
//
//   u   check the memory, and then change it
//   r   read from descriptor 3, each time into another buffer
//   m   map descriptor 3
#define _GNU_SOURCE
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGES = 256, WORDS = 512, PAGE = WORDS * sizeof(long) };

// The secret is their sum, so the program's file does not hold it.
static volatile unsigned long halves[] = {0x5ec2e7c000000000, 0xffee1234};
static volatile bool altered;
static volatile unsigned long (*pages)[WORDS];
static unsigned long generation;

static void on_blocked_signal(int number) { altered = number; }

static void update(void) {
    for (unsigned long page = 0; page < PAGES; page++) {
        for (int word = 0; word < WORDS; word += 64) {
            altered |= generation && (pages[page][word] != halves[0] + halves[1] || pages[page][word + 1] != page + generation);
            pages[page][word] = halves[0] + halves[1];
            pages[page][word + 1] = page + generation + 1;
        }
    }
    generation++;
}

// Waits with the secret in x20 and d8.
static char next_command(void) {
    char command = 0;
    register long x0 __asm__("x0") = 0, x1 __asm__("x1") = (long)&command, x2 __asm__("x2") = 1, x8 __asm__("x8") = SYS_read;
    register unsigned long x20 __asm__("x20") = halves[0] + halves[1];
    __asm__ volatile("fmov d8, x20; svc 0" : "+r"(x0), "+r"(x20) : "r"(x1), "r"(x2), "r"(x8) : "d8", "memory");
    altered |= x20 != halves[0] + halves[1];
    return command;
}

static void read_one_byte(void) {
    static char buffers[2][2];
    static int turn;
    turn = !turn;
    altered |= read(3, buffers[turn], 1) != 1 || buffers[turn][1] || buffers[!turn][0] == '!';
}

int main(void) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGUSR1, on_blocked_signal);
    // The first two pages are in one table.
    char *memory = mmap(NULL, (PAGES + 1) * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages = (void *)(memory + (long)memory % (2 * PAGE));
    update();
    if (write(1, &pages, sizeof pages) < 0) return 1;
    for (char command; (command = next_command());) {
        if (command == 'u') update();
        if (command == 'r') read_one_byte();
        if (command == 'm') altered |= mmap(NULL, PAGE, PROT_READ, MAP_SHARED, 3, 0) == (void *)pages;
        if (write(1, altered ? "a" : "i", 1) < 0) return 1;
    }
    return 0;
}
