// An application that uses a named semaphore as its input tells it, and answers each line.
//
//   create NAME MODE    open NAME    post    wait    try    value
//   posts (a thousand)    fork (a child posts)    others (the other kinds)
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int use_other_kinds(void) {
    sem_t unnamed;
    int set = semget(IPC_PRIVATE, 1, 0600);
    if (set < 0 || semop(set, &(struct sembuf){.sem_op = 1}, 1) || semctl(set, 0, IPC_RMID)) return -1;
    return sem_init(&unnamed, 0, 0) || sem_post(&unnamed) || sem_wait(&unnamed) ? -1 : 0;
}

static int post_from_child(sem_t *semaphore) {
    int status;
    pid_t child = fork();
    if (child == 0) _exit(sem_post(semaphore) ? errno : 0);
    if (waitpid(child, &status, 0) != child) return -1;
    errno = WEXITSTATUS(status);
    return status ? -1 : 0;
}

static int post_often(sem_t *semaphore) {
    for (int round = 0; round < 1000; round++)
        if (sem_post(semaphore)) return -1;
    return 0;
}

int main(void) {
    sem_t *semaphore = NULL;
    char line[128], name[64];
    umask(0);
    while (fgets(line, sizeof line, stdin)) {
        unsigned mode;
        int result = -1, value;
        errno = ENOSYS;
        if (sscanf(line, "create %63s %o", name, &mode) == 2) result = (semaphore = sem_open(name, O_CREAT, mode, 0)) ? 0 : -1;
        if (sscanf(line, "open %63s", name) == 1) result = (semaphore = sem_open(name, 0)) ? 0 : -1;
        if (!strcmp(line, "others\n")) result = use_other_kinds();
        if (semaphore && !strcmp(line, "post\n")) result = sem_post(semaphore);
        if (semaphore && !strcmp(line, "posts\n")) result = post_often(semaphore);
        if (semaphore && !strcmp(line, "wait\n")) result = sem_wait(semaphore);
        if (semaphore && !strcmp(line, "try\n")) result = sem_trywait(semaphore);
        if (semaphore && !strcmp(line, "value\n")) result = sem_getvalue(semaphore, &value) ?: value;
        if (semaphore && !strcmp(line, "fork\n")) result = post_from_child(semaphore);
        result < 0 ? printf("%s\n", strerrorname_np(errno)) : printf("%d\n", result);
        fflush(stdout);
    }
}
