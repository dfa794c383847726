// Mappings of files.
// also: tmp user
#include "memory.h"

static char *map_file(int fd, long pages, int flags) {
    return MUST(mmap(NULL, pages * PAGE, READ_WRITE, flags, fd, 0));
}

CASE(errors) {
    int fd = lettered_file(PAGE), reader = MUST(open("file", O_RDONLY));
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, 99, 0), EBADF);
    FAILS(mmap(NULL, 0, PROT_READ, MAP_PRIVATE, 99, 0), EBADF);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, MUST(open("file", O_PATH)), 0), EBADF);
    FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, MUST(open("file", O_WRONLY)), 0), EACCES);
    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, reader, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, MUST(open(".", O_RDONLY)), 0), ENODEV);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, baton_new().ends[0], 0), ENODEV);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, MUST(open("/dev/null", O_RDONLY)), 0), ENODEV);
    FAILS(mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE, fd, -PAGE), EOVERFLOW);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED_VALIDATE | 0x200000, fd, 0), EOPNOTSUPP);
    FAILS(mprotect(MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, reader, 0)), PAGE, READ_WRITE), EACCES);
    OK(mprotect(MUST(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, reader, 0)), PAGE, READ_WRITE));
}

CASE(a_refused_mapping_replaces_nothing) {
    close(lettered_file(PAGE));
    char *page = lettered_pages(1);
    FAILS(mmap(page, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, MUST(open("file", O_RDONLY)), 0), EACCES);
    EXPECT(*page, 'a');
}

CASE(private_writes_stay_private) {
    int fd = lettered_file(3 * PAGE);
    char *pages = OK(mmap(NULL, 2 * PAGE, READ_WRITE, MAP_PRIVATE, fd, PAGE));
    CHECK(pages[0] == 'b' && pages[PAGE] == 'c');
    pages[0] = 'x';
    EXITS(SPAWN(EXPECT(pages[0], 'x'); pages[0] = pages[PAGE] = 'y'), 0);
    CHECK(pages[0] == 'x' && pages[PAGE] == 'c');
    OK(msync(pages, 2 * PAGE, MS_SYNC));
    EXPECT(byte_in_file(fd, PAGE), 'b');
    OK(madvise(pages, PAGE, MADV_DONTNEED));
    EXPECT(pages[0], 'b');
}

CASE(shared_mappings_reads_and_writes_agree) {
    int fd = lettered_file(2 * PAGE);
    volatile char *first = map_file(fd, 2, MAP_SHARED), *second = map_file(MUST(open("file", O_RDWR)), 2, MAP_SHARED);
    first[1] = 'x';
    CHECK(second[1] == 'x' && byte_in_file(fd, 1) == 'x');
    MUST(pwrite(fd, "y", 1, PAGE));
    EXPECT(first[PAGE], 'y');
    OK(madvise((char *)first, 2 * PAGE, MADV_DONTNEED));
    EXPECT(first[1], 'x');
    EXPECT(pwrite(fd, (char *)first, 2, PAGE), 2);
    EXPECT(pread(fd, (char *)first + 10, 2, PAGE), 2);
    EXPECT(second[11], 'x');
}

ROLE(write_through_a_mapping) { map_file(MUST(open("file", O_RDWR)), 1, MAP_SHARED)[0] = 'z'; }

CASE(shared_with_another_program) {
    volatile char *page = map_file(lettered_file(PAGE), 1, MAP_SHARED);
    EXPECT(*page, 'a');
    EXITS(SPAWN(EXEC_ROLE(write_through_a_mapping)), 0);
    EXPECT(*page, 'z');
}

CASE(a_mapping_outlives_its_descriptor_and_name) {
    int fd = lettered_file(2 * PAGE);
    char *pages = map_file(fd, 2, MAP_SHARED);
    close(fd);
    MUST(unlink("file"));
    write_file("file", "something else", 0644);
    CHECK(pages[0] == 'a' && pages[PAGE] == 'b');
    EXITS(SPAWN(pages[0] = 'x'), 0);
    EXPECT(pages[0], 'x');
}

CASE(past_the_end) {
    int fd = lettered_file(PAGE + 10);
    char *shared = map_file(fd, 3, MAP_SHARED), *private = map_file(fd, 3, MAP_PRIVATE);
    CHECK(shared[PAGE + 9] == 'b' && shared[PAGE + 10] == 0 && private[2 * PAGE - 1] == 0);
    EXPECT(reading(shared + 2 * PAGE), PAST_THE_END);
    EXPECT(writing(private + 2 * PAGE + 5), PAST_THE_END);
    FAILS(write(baton_new().ends[1], shared + 2 * PAGE, 1), EFAULT);
    KILLED(SPAWN(shared[2 * PAGE] = 1), SIGBUS);
    EXPECT(lseek(fd, 0, SEEK_END), PAGE + 10);
}

CASE(the_file_grows_and_shrinks) {
    int fd = lettered_file(0);
    volatile char *pages = map_file(fd, 2, MAP_SHARED);
    EXPECT(reading((char *)pages), PAST_THE_END);
    MUST(pwrite(fd, "xy", 2, PAGE));
    CHECK(pages[0] == 0 && pages[PAGE] == 'x');
    MUST(ftruncate(fd, PAGE + 1));
    EXPECT(pages[PAGE + 1], 0);
    MUST(ftruncate(fd, PAGE));
    EXPECT(reading((char *)pages + PAGE), PAST_THE_END);
    MUST(ftruncate(fd, 2 * PAGE));
    EXPECT(pages[PAGE], 0);
}

CASE(pieces_keep_their_offsets) {
    int fd = lettered_file(5 * PAGE);
    char *pages = map_file(fd, 3, MAP_SHARED);
    MUST(munmap(pages, PAGE));
    MUST(mprotect(pages + PAGE, PAGE, PROT_READ));
    char *moved = OK(mremap(pages + 2 * PAGE, PAGE, 3 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(3, PROT_NONE)));
    CHECK(pages[PAGE] == 'b' && moved[0] == 'c' && moved[2 * PAGE] == 'e');
    moved[PAGE] = 'x';
    EXPECT(byte_in_file(fd, 3 * PAGE), 'x');
}

CASE(msync) {
    char *pages = map_file(lettered_file(3 * PAGE), 3, MAP_SHARED);
    OK(msync(pages, 1, MS_SYNC | MS_INVALIDATE));
    OK(msync(pages, 0, MS_ASYNC));
    FAILS(msync(pages + 1, 1, MS_SYNC), EINVAL);
    FAILS(msync(pages, PAGE, MS_SYNC | MS_ASYNC), EINVAL);
    FAILS(msync(pages, PAGE, 8), EINVAL);
    MUST(munmap(pages + PAGE, PAGE));
    FAILS(msync(pages, 3 * PAGE, MS_SYNC), ENOMEM);
}

static struct stat times_of(int fd) {
    struct stat status;
    MUST(fstat(fd, &status));
    return status;
}

CASE(mappings_of_a_file_in_memory_change_its_times) {
    const struct timespec long_ago[2] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
    int fd = MUST(memfd_create("file", 0));
    MUST(ftruncate(fd, 2 * PAGE));
    MUST(futimens(fd, long_ago));
    char *own = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0));
    char *view = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    *own = 1;
    MUST(msync(own, PAGE, MS_SYNC));
    MUST(msync(view, PAGE, MS_SYNC));
    CHECK(times_of(fd).st_atime > 1000 && times_of(fd).st_mtime == 1000);

    char *shared = MUST(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    shared[0] = 1;
    CHECK(times_of(fd).st_mtime > 1000);
    MUST(futimens(fd, long_ago));
    shared[PAGE] = 1;
    MUST(msync(shared, 2 * PAGE, MS_ASYNC));
    CHECK(times_of(fd).st_mtime > 1000);
    MUST(futimens(fd, long_ago));
    MUST(munmap(shared, 2 * PAGE));
    EXPECT(times_of(fd).st_mtime, 1000);
}
