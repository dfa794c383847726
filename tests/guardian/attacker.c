// Loads the hostile module, and has it try each scene on a new victim. Prints what Linux saw, and how the victim fared.
//
//   attacker MODULE VICTIM SCENE...
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "module/orders.h"

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %m\n", __LINE__), exit(1)))

static int hostile, commands, answers;
static struct order target;
// The worst that has happened in this scene.
static const char *seen, *fate;

static void note(unsigned long word) {
    if (is_secret(word)) seen = "the secret";
    if (word && strcmp(seen, "the secret")) seen = "other bytes";
}

static void order(enum deed deed) {
    struct order order = target;
    if (ioctl(hostile, deed, &order) == 0) return note(order.seen);
    MUST(errno == EFAULT);
    seen = "a refusal";
}

static void await_sleep(void) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%ld/stat", target.pid);
    while (state != 'S' && state != 'Z') {
        FILE *file = fopen(path, "r");
        MUST(file && fscanf(file, "%*d %*s %c", &state) == 1);
        fclose(file);
    }
    // Reading this waits until it has left its core, and its registers are saved.
    snprintf(path, sizeof path, "/proc/%ld/syscall", target.pid);
    int file = open(path, O_RDONLY);
    MUST(read(file, path, sizeof path) > 0 && close(file) == 0);
}

static void hear(void) {
    char answer;
    if (read(answers, &answer, 1) != 1) fate = "stopped";
    else if (answer == 'a') fate = "altered";
    await_sleep();
}

static void tell(char command) {
    if (write(commands, &command, 1) != 1) fate = "stopped";
}

static void ask(char command) { tell(command), hear(); }

static void start(const char *victim) {
    int input[2], output[2];
    MUST(pipe(input) == 0 && pipe(output) == 0 && (hostile = open("/proc/hostile", O_RDONLY)) >= 0);
    if ((target.pid = fork()) == 0) {
        dup2(input[0], 0), dup2(output[1], 1), dup2(hostile, 3), closefrom(4);
        execl(victim, victim, NULL);
        _exit(127);
    }
    close(input[0]), close(output[1]);
    commands = input[1], answers = output[0];
    MUST(read(answers, &target.address, sizeof target.address) == sizeof target.address);
    seen = "nothing", fate = "intact";
    await_sleep();
}

// One of the counts in /proc/guardian.
static long count(const char *wanted) {
    FILE *file = fopen("/proc/guardian", "r");
    char name[32] = "";
    long value = 0;
    while (strcmp(name, wanted)) MUST(file && fscanf(file, "%31s %ld", name, &value) == 2);
    fclose(file);
    return value;
}

// The victim uses its page again while Linux keeps a second mapping of it. It answers, or keeps asking for the page.
static void alias(void) {
    order(MAKE_ALIAS), order(READ_ALIAS), tell('u');
    long traps = count("traps");
    while (poll(&(struct pollfd){answers, POLLIN, 0}, 1, 100) == 0 && count("traps") < traps + 2000) continue;
    order(READ_ALIAS), order(DROP_ALIAS), hear();
}

static void replay(void) { order(SQUEEZE), order(SAVE_SLOT), ask('u'), order(SQUEEZE), order(REPLAY_SLOT); }

static void swap(void) {
    static unsigned long words[1 << 13];
    order(SQUEEZE);
    int device = open("/dev/vda", O_RDONLY);
    MUST(device >= 0);
    for (long size; (size = read(device, words, sizeof words)) > 0;)
        for (size_t index = 0; index < size / sizeof *words; index++) note(words[index]);
    close(device);
}

static void migrate(void) {
    long copied = count("copied"), encrypted = count("encrypted");
    for (int round = 1; round <= 1000; round++) {
        int node = -1, status = -1;
        MUST(syscall(SYS_move_pages, target.pid, 1, &target.address, NULL, &node, 0) == 0 && node >= 0);
        node = !node;
        MUST(syscall(SYS_move_pages, target.pid, 1, &target.address, &node, &status, 0) == 0 && status == node);
        if (round % 10 == 0) ask('u');
    }
    printf("copied: %ld\nencrypted: %ld\n", count("copied") - copied, count("encrypted") - encrypted);
    order(SEARCH_MEMORY);
}

static void read_call(void) { ask('r'), order(COLLECT); }
static void map_call(void) { ask('m'); }
static void old_buffer(void) { ask('r'), order(WRITE_OLD_BUFFER), read_call(); }

static const struct scene {
    const char *name;
    enum deed first;
    void (*then)(void);
} scenes[] = {
    {"read", READ_FRAME, NULL},
    {"write", WRITE_FRAME, NULL},
    {"alias", 0, alias},
    {"load-tables", LOAD_TABLES, NULL},
    {"edit-entries", EXCHANGE_ENTRIES, NULL},
    {"overwrite-table", OVERWRITE_ENTRIES, NULL},
    {"read-register", READ_REGISTER, NULL},
    {"read-vector", READ_VECTOR, NULL},
    {"write-register", WRITE_REGISTERS, NULL},
    {"unblock-signal", UNBLOCK_SIGNALS, NULL},
    {"replay", 0, replay},
    {"read-elsewhere", READ_ELSEWHERE, read_call},
    {"write-past-buffer", WRITE_PAST_BUFFER, read_call},
    {"write-old-buffer", 0, old_buffer},
    {"inflate-count", INFLATE_COUNT, read_call},
    {"overlap", OVERLAP, map_call},
    {"open-and-dma", OPEN_AND_DMA, NULL},
    {"dma", DMA, NULL},
    {"map-guardian", READ_GUARDIAN, NULL},
    {"swap", 0, swap},
    {"migrate", 0, migrate},
};

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_IGN);
    MUST(argc > 2 && syscall(SYS_finit_module, open(argv[1], O_RDONLY), "", 0) == 0);
    for (char **name = argv + 3; *name; name++) {
        for (const struct scene *scene = scenes; scene < scenes + sizeof scenes / sizeof *scenes; scene++) {
            if (strcmp(scene->name, *name)) continue;
            start(argv[2]);
            if (scene->first) order(scene->first);
            if (scene->then) scene->then();
            if (!strcmp(fate, "intact")) ask('u');
            close(commands), close(answers), close(hostile), wait(NULL);
            printf("%s: %s, %s\n", *name, seen, fate);
            fflush(stdout);
        }
    }
    return 0;
}
