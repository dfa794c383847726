# shellcheck shell=bash
# `cloister gdb`, on a forked process of a program that only the application can see.
export CLOISTER_PLATFORM=direct CLOISTER_DEBUG_SOCKET=app.sock

cat > count.c << 'END'
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
volatile int is_done;
int step(int number) { return number + usleep(1000); }
int main(void) {
    int child = fork(), status;
    if (child == 0) {
        printf("%d\n", getpid()), fflush(stdout);
        while (!is_done) step(41);
        return 5;
    }
    return wait(&status) == child ? WEXITSTATUS(status) : 1;
}
END
gcc -g count.c -o count
volume put count > /dev/null && rm count

for mode in '' broker; do
    rm -f child
    CLOISTER_CONFINEMENT=$mode cloister run --volume vol:/data --key-file key --debug-socket app.sock /data/count > child &
    eventually test -s child
    fails 0 'step (number=41)' cloister gdb --pid "$(cat child)" -- -batch -ex 'break step' -ex continue -ex backtrace -ex 'set var is_done = 1'
    grep -q 'in main ()' said
    if grep 'cannot read' said; then exit 1; fi
    ends 5 $!
done
