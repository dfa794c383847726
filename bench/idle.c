// Makes COUNT children, prints a line once all of them run, and does nothing until the end of its input.
//
// Usage: idle fork|spawn COUNT

#include <err.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

extern char **environ;

static int idle(int output) {
    char byte;
    return write(output, "\n", 1) != 1 || read(0, &byte, 1) != 0;
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: idle fork|spawn COUNT");
    int count = atoi(argv[2]), started[2], status;
    if (count == 0) return idle(1);

    posix_spawn_file_actions_t streams;
    MUST(pipe(started) == 0 && posix_spawn_file_actions_init(&streams) == 0);
    MUST(posix_spawn_file_actions_adddup2(&streams, started[1], 1) == 0);
    for (int made = 0; made < count; made++) {
        pid_t child;
        char byte;
        if (strcmp(argv[1], "spawn") == 0) {
            MUST(posix_spawn(&child, argv[0], &streams, NULL, (char *[]){argv[0], "spawn", "0", NULL}, environ) == 0);
        } else {
            MUST((child = fork()) >= 0);
            if (child == 0) _exit(idle(started[1]));
        }
        MUST(read(started[0], &byte, 1) == 1);
    }
    MUST(idle(1) == 0);
    while (count--) MUST(wait(&status) > 0 && status == 0);
    return 0;
}
