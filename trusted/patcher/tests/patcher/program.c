// Uses the C library's system call sites, behind a gate that counts each call and then makes it at the original site.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

unsigned calls;

__asm__(".pushsection .text\n"
        ".globl install_gate\n"
        "install_gate: mov $158, %eax; mov $0x1001, %edi; lea slot(%rip), %rsi; syscall; jmp _start\n" // ARCH_SET_GS
        "gate: mov calls(%rip), %r11d; lea 1(%r11), %r11d; mov %r11d, calls(%rip); lea -2(%rcx), %rcx; jmp *%rcx\n"
        ".data\n"
        "slot: .quad gate\n"
        ".popsection");

static void *echo(void *label) {
    int ends[2], total = 0;
    char byte = 1;
    if (pipe(ends) == 0)
        for (int i = 0; i < 100; i++)
            total += write(ends[1], &byte, 1) * read(ends[0], &byte, 1);
    printf("%s: %d bytes\n", (char *)label, total);
    return NULL;
}

static volatile sig_atomic_t caught;

static void catch(int number) { caught = number; }

int main(void) {
    // `read` and `write` branch another way once there is a second thread.
    echo("one thread");
    pthread_t thread;
    pthread_create(&thread, NULL, echo, "two threads");
    pthread_join(thread, NULL);

    signal(SIGUSR1, catch);
    raise(SIGUSR1);
    printf("signal: %d\n", caught);

    int status;
    if (fork() == 0)
        _exit(7);
    wait(&status);
    printf("child: %d\n", WEXITSTATUS(status));

    int result = close(-1);
    printf("bad descriptor: %d %d\n", result, errno);
    fprintf(stderr, "%u", calls);
}
