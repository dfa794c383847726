// The File Vault of the ESem paper: a server that keeps files in a tree, and relies on two semaphores.
//
// Usage: vault SOCKET
//
// A client sends "put NAME" and, once the vault says "ready", one line of contents. Or it sends "get NAME".
// The paper's vault seals each file in an enclave with five threads. This one has five workspaces, and no cipher.

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { WORKSPACES = 5, LINE = 256 };

struct file {
    char name[LINE], contents[LINE];
    struct file *before, *after;
};

static struct workspace {
    atomic_bool is_taken;
    struct file draft;
} workspaces[WORKSPACES];
static struct file *root;

// One counts the free workspaces. The other guards the tree.
static sem_t *service, *tree;
static char service_name[64], tree_name[64];

// A vault that cannot trust its semaphores must not go on.
static void acquire(sem_t *semaphore, const char *what, int client) {
    if (sem_trywait(semaphore) == 0) return;
    dprintf(client, "waiting for %s\n", what);
    if (TEMP_FAILURE_RETRY(sem_wait(semaphore))) err(1, "cannot wait for %s", what);
}

static void release(sem_t *semaphore) {
    if (sem_post(semaphore)) err(1, "cannot post");
}

static bool read_line(FILE *in, char line[LINE]) {
    if (!fgets(line, LINE, in)) return false;
    line[strcspn(line, "\r\n")] = 0;
    return true;
}

// The link that leads to a file, or would.
static struct file **find(const char *name) {
    struct file **link = &root;
    for (int order; *link && (order = strcmp(name, (*link)->name));) link = order < 0 ? &(*link)->before : &(*link)->after;
    return link;
}

// The link is found first and filled last, so nobody else may be in the tree meanwhile.
static const char *put(struct file *draft, const char *name, FILE *in) {
    struct file **link = find(name);
    if (*link) return "error: it exists";
    *draft = (struct file){0};
    snprintf(draft->name, LINE, "%s", name);
    dprintf(fileno(in), "ready\n");
    if (!read_line(in, draft->contents)) return "error: no contents";
    struct file *file = malloc(sizeof *file);
    if (!file) return "error: no memory";
    *file = *draft;
    *link = file;
    return "stored";
}

static const char *get(const char *name) {
    const struct file *file = *find(name);
    return file ? file->contents : "error: no such file";
}

static const char *perform(const char *request, FILE *in) {
    struct workspace *own = workspaces;
    while (own < workspaces + WORKSPACES && atomic_exchange(&own->is_taken, true)) own++;
    if (own == workspaces + WORKSPACES) return "error: no workspace is free";
    acquire(tree, "the tree", fileno(in));
    const char *answer = !strncmp(request, "put ", 4)   ? put(&own->draft, request + 4, in)
                         : !strncmp(request, "get ", 4) ? get(request + 4)
                                                        : "error: say put NAME or get NAME";
    release(tree);
    own->is_taken = false;
    return answer;
}

static void *serve(void *in) {
    char request[LINE];
    if (read_line(in, request)) {
        acquire(service, "a workspace", fileno(in));
        const char *answer = perform(request, in);
        release(service);
        dprintf(fileno(in), "%s\n", answer);
    }
    fclose(in);
    return NULL;
}

static sem_t *create(char name[64], const char *what, unsigned value) {
    snprintf(name, 64, "/vault-%d-%s", getpid(), what);
    sem_t *semaphore = sem_open(name, O_CREAT | O_EXCL, 0600, value);
    if (semaphore == SEM_FAILED) err(1, "cannot create %s", name);
    printf("%s %s %d %p\n", what, name, getpid(), (void *)semaphore);
    return semaphore;
}

static void remove_names(void) {
    sem_unlink(service_name);
    sem_unlink(tree_name);
}

static void *stop_at_end_of_input(void *unused) {
    while (getchar() != EOF) {}
    remove_names();
    _exit(0);
    return unused;
}

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (argc != 2 || strlen(argv[1]) >= sizeof address.sun_path) errx(2, "usage: vault SOCKET");
    strcpy(address.sun_path, argv[1]);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16)) err(1, "%s", argv[1]);
    signal(SIGPIPE, SIG_IGN);
    atexit(remove_names);
    service = create(service_name, "service", WORKSPACES);
    tree = create(tree_name, "tree", 1);
    fflush(stdout);
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, stop_at_end_of_input, NULL))) err(1, "cannot start a thread");
    for (;;) {
        FILE *client = fdopen(accept(listener, NULL, NULL), "r");
        if (!client || (errno = pthread_create(&thread, NULL, serve, client))) err(1, "cannot serve a client");
        pthread_detach(thread);
    }
}
