// Code that the program writes, changes and maps itself. Its system calls must reach the same kernel.
// also: tmp
// not as a domain: it makes code
#include "memory.h"

// Writes `mov $number, %eax; syscall; ret`.
static char *write_call(char *code, int number) {
    memcpy(code, "\xb8....\x0f\x05\xc3", 8);
    memcpy(code + 1, &number, 4);
    return code;
}

static long run(char *code) { return ((long (*)(void))code)(); }

CASE(writable_and_executable_at_once) {
    char *code = map_pages(2, READ_WRITE | PROT_EXEC);
    EXPECT(run(write_call(code, SYS_getpid)), getpid());
    EXPECT(run(write_call(code, SYS_getppid)), getppid());
    EXPECT(run(write_call(code + PAGE - 6, SYS_getpid)), getpid());
    EXITS(SPAWN(EXPECT(run(code), getppid())), 0);
}

CASE(writable_and_executable_in_turn) {
    char *code = write_call(map_pages(1, READ_WRITE), SYS_getpid);
    MUST(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
    for (int i = 0; i < 1000; i++) REQUIRE(run(code) == getpid());
    MUST(mprotect(code, PAGE, READ_WRITE));
    code[1] = SYS_getppid;
    MUST(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
    EXPECT(run(code), getppid());
    EXPECT(run(MUST(mremap(code, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)0x70000000))), getppid());
}

CASE(two_views_of_one_file) {
    int fd = lettered_file(PAGE);
    char *data = MUST(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    write_call(data, SYS_getpid);
    char *code = OK(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0));
    EXPECT(run(code), getpid());
    EXPECT(byte_in_file(fd, 0), '\xb8');
    write_call(data, SYS_getppid);
    EXPECT(run(code), getppid());
}

CASE(a_file_that_changes_between_mappings) {
    int fd = lettered_file(PAGE);
    for (int round = 0; round < 4; round++) {
        MUST(pwrite(fd, write_call((char[8]){0}, round % 2 ? SYS_getpid : SYS_getppid), 8, 0));
        char *code = MUST(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0));
        EXPECT(run(code), round % 2 ? getpid() : getppid());
        MUST(munmap(code, PAGE));
    }
}

CASE(an_executable_stack) {
    char code[8] __attribute__((aligned(8)));
    OK(mprotect((void *)((long)code & -PAGE), PAGE, READ_WRITE | PROT_EXEC | PROT_GROWSDOWN));
    EXPECT(run(write_call(code, SYS_getpid)), getpid());
}
