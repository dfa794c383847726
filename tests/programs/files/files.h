// What the tests of files share.
#pragma once
#include "test.h"

#include <dirent.h>

static inline struct stat stat_of(const char *path) {
    struct stat status;
    MUST(lstat(path, &status));
    return status;
}

static inline struct stat fstat_of(int fd) {
    struct stat status;
    MUST(fstat(fd, &status));
    return status;
}

static inline void touch(const char *path) { write_file(path, "", 0644); }

static inline int new_file(const char *path) { return MUST(open(path, O_CREAT | O_EXCL | O_RDWR, 0644)); }

static inline void folder(const char *path) { MUST(mkdir(path, 0755)); }

// A string of `length` copies of a letter, which the next call overwrites.
static inline char *repeated(char letter, size_t length) {
    static char text[2 * PATH_MAX];
    memset(text, letter, length);
    text[length] = 0;
    return text;
}

// The last component of the working folder's path.
static inline const char *folder_name(void) {
    static char path[PATH_MAX];
    REQUIRE(getcwd(path, sizeof path));
    return strrchr(path, '/') + 1;
}
