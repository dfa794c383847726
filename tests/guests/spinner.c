// Sees a thread end, and then spins while a timer interrupts it. It says so if it gets a signal for a fault.
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t ticks;

static void tick(int number) { ticks += number == SIGALRM; }

static void fault(int number) { _exit(write(STDOUT_FILENO, "fault\n", 6) + number); }

static void *nothing(void *unused) { return unused; }

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL)) return 1;
    signal(SIGALRM, tick);
    signal(SIGSEGV, fault);
    signal(SIGBUS, fault);
    for (int sent = 0; sent < 50; sent++) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 5000}, NULL);
        while (ticks == sent) {}
    }
    return write(STDOUT_FILENO, "done\n", 5) != 5;
}
