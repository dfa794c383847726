// Makes, checks or removes FILES files in one folder and one file of MEBIBYTES, in the current folder.
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEED(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static long part[(1 << 20) / sizeof(long)], found[(1 << 20) / sizeof(long)];
static char name[32];

static void fill(long number) {
    for (size_t index = 0; index < sizeof part / sizeof *part; index++) part[index] = number << 20 | (long)index;
}

static const char *name_of(long number) {
    snprintf(name, sizeof name, "crowd/%ld", number);
    return name;
}

// One file in a hundred holds its own name.
static size_t size_of(long number) { return number % 100 ? 0 : strlen(name_of(number)); }

static void make(long files, long mebibytes) {
    NEED(mkdir("crowd", 0755) == 0);
    for (long number = 0; number < files; number++) {
        int file = open(name_of(number), O_WRONLY | O_CREAT | O_EXCL, 0644);
        NEED(file >= 0 && write(file, name, size_of(number)) == (ssize_t)size_of(number) && close(file) == 0);
    }
    int large = open("large", O_WRONLY | O_CREAT | O_EXCL, 0644);
    for (long number = 0; number < mebibytes; number++) {
        fill(number);
        NEED(write(large, part, sizeof part) == sizeof part);
    }
    NEED(fsync(large) == 0 && close(large) == 0);
}

static void check(long files, long mebibytes) {
    DIR *folder = opendir("crowd");
    long count = 0;
    NEED(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.') continue;
        long number = atol(entry->d_name);
        int file = open(name_of(number), O_RDONLY);
        NEED(read(file, found, sizeof found) == (ssize_t)size_of(number) && close(file) == 0);
        NEED(memcmp(found, name, size_of(number)) == 0);
        count++;
    }
    NEED(count == files && closedir(folder) == 0);
    int large = open("large", O_RDONLY);
    for (long number = 0; number < mebibytes; number++) {
        fill(number);
        NEED(read(large, found, sizeof found) == sizeof found && memcmp(found, part, sizeof part) == 0);
    }
    NEED(read(large, found, 1) == 0 && close(large) == 0);
}

static void erase(long files) {
    for (long number = 0; number < files; number++) NEED(unlink(name_of(number)) == 0);
    NEED(rmdir("crowd") == 0 && unlink("large") == 0);
}

int main(int argc, char *argv[]) {
    if (argc != 4) errx(2, "usage: crowd make|check|erase FILES MEBIBYTES");
    long files = atol(argv[2]), mebibytes = atol(argv[3]);
    if (strcmp(argv[1], "make") == 0) make(files, mebibytes);
    if (strcmp(argv[1], "check") == 0) check(files, mebibytes);
    if (strcmp(argv[1], "erase") == 0) erase(files);
    return 0;
}
