// Reads and maps a file, for the tests of trusted files: `reader MODE FILE`.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCK 16384
#define WORD sizeof(uint64_t)

static int file;
static size_t size;

static void require(int holds, const char *what) {
    if (!holds) {
        printf("%s: %s\n", what, strerrorname_np(errno));
        exit(1);
    }
}

static char *map(int protection) {
    char *start = mmap(NULL, size, protection, MAP_PRIVATE, file, 0);
    require(start != MAP_FAILED, "mmap");
    return start;
}

// Lets the test change the file.
static void wait_for_test(void) {
    puts("ready");
    getchar();
}

// Prints the file's last eight bytes.
static void read_end(void) {
    char end[8];
    require(pread(file, end, sizeof end, size - sizeof end) == sizeof end, "read");
    printf("%.8s\n", end);
}

// In a numbered file each word holds its own offset, plus one.
static void check(const char *start, size_t offset) {
    require(*(volatile const uint64_t *)(start + offset) == offset + 1, "a wrong word");
}

static void *check_at_random(void *start) {
    unsigned seed = gettid();
    for (int round = 0; round < 3000; round++) check(start, rand_r(&seed) % (size / WORD) * WORD);
    return NULL;
}

// Threads of two processes read one mapping, while another is written to, protected and moved.
static void race(void) {
    char *steady = map(PROT_READ), *changed = map(PROT_READ | PROT_WRITE);
    pid_t child = fork();
    pthread_t threads[3];
    for (int index = 0; index < 3; index++) require(!pthread_create(threads + index, NULL, check_at_random, steady), "thread");
    for (size_t offset = 0; offset < size; offset += 3 * BLOCK) changed[offset + WORD] = 'x';
    require(!mprotect(steady, size, PROT_READ | PROT_WRITE), "mprotect");
    changed = mremap(changed, size, size + BLOCK, MREMAP_MAYMOVE);
    require(changed != MAP_FAILED, "mremap");
    for (size_t offset = 0; offset < size; offset += BLOCK) {
        check(changed, offset);
        require(changed[offset + WORD] == (offset / BLOCK % 3 ? (char)WORD + 1 : 'x'), "a lost store");
    }
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
    int status = 0;
    if (child == 0) exit(0);
    require(waitpid(child, &status, 0) == child && status == 0, "the child");
}

// Touches so many separate blocks that the host could not keep a mapping for each, and then needs many of its own.
static void scatter(void) {
    for (size_t touched = 0; touched < 40000;) {
        char *start = map(PROT_READ);
        for (size_t offset = 0; offset < size; offset += 2 * BLOCK, touched++) check(start, offset);
    }
    for (int count = 0; count < 30000; count++)
        require(mmap(NULL, 1, count % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED, "mmap");
}

// Maps this program's own code, which Cloister may patch, and extends the mapping over what follows in the file.
static void grow(void) {
    extern ElfW(Ehdr) __ehdr_start;
    ElfW(Phdr) *code = (void *)((uintptr_t)&__ehdr_start + __ehdr_start.e_phoff);
    while (!(code->p_flags & PF_X)) code++;
    size_t length = (code->p_filesz + 4095) / 4096 * 4096;
    int own = open("/proc/self/exe", O_RDONLY), ends[2];
    char *start = mmap(NULL, length, PROT_READ | PROT_EXEC, MAP_PRIVATE, own, code->p_offset), seen[64], wanted[64];
    require(start != MAP_FAILED && (start = mremap(start, length, length + BLOCK, MREMAP_MAYMOVE)) != MAP_FAILED, "mremap");
    require(!pipe(ends) && write(ends[1], start + length, 64) == 64 && read(ends[0], seen, 64) == 64, "write");
    require(pread(own, wanted, 64, code->p_offset + length) == 64 && !memcmp(seen, wanted, 64), "wrong bytes");
}

int main(int count, char **arguments) {
    struct stat attributes;
    setbuf(stdout, NULL);
    require(count == 3 && (file = open(arguments[2], O_RDONLY | O_NONBLOCK)) >= 0 && !fstat(file, &attributes), "open");
    size = attributes.st_size;
    if (!strcmp(arguments[1], "read")) {
        read_end();
    } else if (!strcmp(arguments[1], "read-twice")) {
        read_end();
        wait_for_test();
        read_end();
    } else if (!strcmp(arguments[1], "map")) {
        char *start = map(PROT_READ);
        wait_for_test();
        printf("%.8s\n", start + size - 8);
    } else if (!strcmp(arguments[1], "race")) {
        race();
    } else if (!strcmp(arguments[1], "grow")) {
        grow();
    } else {
        require(!strcmp(arguments[1], "scatter"), "the mode");
        scatter();
    }
    return 0;
}
