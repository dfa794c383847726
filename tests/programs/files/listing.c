// Reading folders.
// also: tmp layer
#include "files.h"

enum { NAMES = 1500 };

static void fill(void) {
    for (int index = 0; index < NAMES; index++) {
        char name[16];
        sprintf(name, "%d", index);
        touch(name);
    }
}

CASE(names_have_types_and_numbers) {
    folder("folder");
    touch("file");
    MUST(symlink("file", "link"));
    MUST(mkfifo("fifo", 0644));
    struct dirent **names;
    int count = EXPECT(scandir(".", &names, NULL, alphasort), 6);
    for (int index = 0; index < count; index++)
        say("%s %d %d", names[index]->d_name, names[index]->d_type, names[index]->d_ino == stat_of(names[index]->d_name).st_ino);
}

CASE(bad_arguments) {
    char buffer[512];
    int fd = MUST(open(".", O_RDONLY));
    FAILS(getdents64(fd, buffer, 10), EINVAL);
    FAILS(getdents64(fd, BAD, sizeof buffer), EFAULT);
    EXPECT(getdents64(fd, buffer, 24), 24);
    EXPECT(getdents64(fd, buffer, sizeof buffer), 24);
    EXPECT(getdents64(fd, buffer, sizeof buffer), 0);
    FAILS(getdents64(new_file("file"), buffer, sizeof buffer), ENOTDIR);
    FAILS(getdents64(MUST(open(".", O_PATH)), buffer, sizeof buffer), EBADF);
    folder("gone");
    fd = MUST(open("gone", O_RDONLY));
    MUST(rmdir("gone"));
    FAILS(getdents64(fd, buffer, sizeof buffer), ENOENT);
}

#ifdef SYS_getdents
CASE(the_old_layout) {
    char buffer[512];
    EXPECT(syscall(SYS_getdents, MUST(open(".", O_RDONLY)), buffer, sizeof buffer), 48);
    CHECK(buffer[16] == 24 && buffer[18] == '.' && buffer[23] == DT_DIR);
}
#endif

CASE(removing_while_listing_skips_nothing) {
    fill();
    char buffer[200];
    int fd = MUST(open(".", O_RDONLY)), removed = 0;
    for (ssize_t length; (length = MUST(getdents64(fd, buffer, sizeof buffer)));) {
        for (char *at = buffer; at < buffer + length; at += ((struct dirent64 *)at)->d_reclen) {
            const char *name = ((struct dirent64 *)at)->d_name;
            if (name[0] != '.') removed += MUST(unlink(name)) == 0;
        }
    }
    EXPECT(removed, NAMES);
}

CASE(positions_can_be_returned_to) {
    fill();
    DIR *listing = opendir(".");
    for (int index = 0; index < 700; index++) REQUIRE(readdir(listing));
    long position = telldir(listing);
    char *next = strdup(readdir(listing)->d_name);
    while (readdir(listing)) continue;
    seekdir(listing, position);
    CHECK(!strcmp(readdir(listing)->d_name, next));
    touch("late");
    rewinddir(listing);
    int count = 0;
    while (readdir(listing)) count++;
    EXPECT(count, NAMES + 3);
}

CASE(more_folders_than_any_cache_holds) {
    char path[32];
    for (int index = 0; index < 5000; index++) {
        sprintf(path, "%d", index);
        folder(path);
        folder(strcat(path, "/inner"));
    }
    for (int index = 0; index < 5000; index++) {
        sprintf(path, "%d/inner", index);
        MUST(rmdir(path));
    }
    FAILS(rmdir("0/inner"), ENOENT);
}
