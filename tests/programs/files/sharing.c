// Several processes use one file at once, through transfers and mappings.
// also: tmp layer
#include "test.h"

enum { WORKERS = 3, ROUNDS = 300 };

CASE(appends_never_mix) {
    // Longer than any piece that a file system takes at once.
    enum { RECORD = 150001, RECORDS = 20 };
    static char record[RECORD];
    pid_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        workers[i] = SPAWN(int fd = MUST(open("file", O_CREAT | O_WRONLY | O_APPEND, 0600));
                           memset(record, 'a' + i, RECORD);
                           for (int n = 0; n < RECORDS; n++) REQUIRE(write(fd, record, RECORD) == RECORD));
    }
    for (int i = 0; i < WORKERS; i++) EXITS(workers[i], 0);
    int fd = MUST(open("file", O_RDONLY)), count = 0;
    for (; read(fd, record, RECORD) == RECORD; count++) REQUIRE(record[0] && !memcmp(record, record + 1, RECORD - 1));
    EXPECT(count, WORKERS * RECORDS);
}

// Each worker has a word in each page, and changes it in turn by a store and by a write.
static void count_up(int fd, int worker, int pages) {
    for (int round = 0; round < ROUNDS; round++) {
        int *words = MUST(mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
        int index = round % pages * (PAGE / sizeof(int)) + worker, value;
        words[index]++;
        REQUIRE(pread(fd, &value, sizeof value, index * sizeof value) == sizeof value);
        value++;
        REQUIRE(pwrite(fd, &value, sizeof value, index * sizeof value) == sizeof value);
        REQUIRE(words[index] == value);
        if (round % 100 == 0) MUST(msync(words, pages * PAGE, MS_SYNC));
        MUST(munmap(words, pages * PAGE));
    }
}

CASE(stores_and_writes_to_one_page_are_all_kept) {
    enum { PAGES = 10 };
    int fd = MUST(open("file", O_CREAT | O_RDWR, 0600)), words[WORKERS];
    MUST(ftruncate(fd, PAGES * PAGE));
    pid_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) workers[i] = SPAWN(count_up(fd, i, PAGES));
    for (int i = 0; i < WORKERS; i++) EXITS(workers[i], 0);
    for (int page = 0; page < PAGES; page++) {
        REQUIRE(pread(fd, words, sizeof words, page * PAGE) == sizeof words);
        for (int i = 0; i < WORKERS; i++) EXPECT(words[i], 2 * ROUNDS / PAGES);
    }
}

CASE(a_mapping_moves_and_grows_with_its_file) {
    int fd = MUST(open("file", O_CREAT | O_RDWR, 0600));
    size_t length = PAGE;
    MUST(ftruncate(fd, length));
    char *start = MUST(mmap(NULL, length, PROT_READ, MAP_SHARED, fd, 0)), byte;
    EXPECT(start[0], 0);
    MUST(mprotect(start, length, PROT_READ | PROT_WRITE));
    for (; length < 4 << 20; length *= 2) {
        start[length - 1] = 'x';
        MUST(ftruncate(fd, 2 * length));
        start = MUST(mremap(start, length, 2 * length, MREMAP_MAYMOVE));
    }
    MUST(munmap(start, length));
    for (size_t end = PAGE; end < length; end *= 2) CHECK(pread(fd, &byte, 1, end - 1) == 1 && byte == 'x');
}

CASE(a_store_past_the_end_looks_the_same_to_all_once_the_file_grows) {
    int fd = MUST(open("file", O_CREAT | O_RDWR, 0600));
    EXPECT(write(fd, "text", 4), 4);
    char *reader = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0)), byte;
    char *writer = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    writer[10] = 'x';
    MUST(munmap(writer, PAGE));
    MUST(ftruncate(fd, 20));
    CHECK(pread(fd, &byte, 1, 10) == 1 && byte == reader[10]);
}

CASE(a_mapping_has_all_that_the_size_announces) {
    enum { RECORD = 5000, SIZE = 400 * RECORD };
    static char record[RECORD];
    int fd = MUST(open("file", O_CREAT | O_RDWR, 0600));
    volatile char *start = MUST(mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0));
    pid_t writer = SPAWN(memset(record, 'x', RECORD);
                         for (int done = 0; done < SIZE; done += RECORD) REQUIRE(write(fd, record, RECORD) == RECORD));
    for (struct stat status = {0}; status.st_size < SIZE; sched_yield()) {
        MUST(fstat(fd, &status));
        REQUIRE(!status.st_size || start[status.st_size - 1] == 'x');
    }
    EXITS(writer, 0);
}

CASE(a_time_that_was_set_outlasts_earlier_writes) {
    int fd = MUST(open("file", O_CREAT | O_RDWR, 0600));
    EXPECT(write(fd, "text", 4), 4);
    char *start = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    start[0] = 'n';
    OK(futimens(fd, (struct timespec[]){{5, 0}, {7, 0}}));
    MUST(munmap(start, PAGE));
    OK(fsync(fd));
    struct stat status;
    OK(stat("file", &status));
    EXPECT(status.st_mtime, 7);
    EXPECT_STR(read_file("file"), "next");
}
