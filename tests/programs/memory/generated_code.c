// Code that the program writes, changes and maps itself. Its system calls must reach the same kernel.
// also: tmp
// not as a domain: it makes code
#include "memory.h"

#ifdef __x86_64__
enum { CALL_SIZE = 8, UP_TO_THE_EDGE = 6 };

// Writes `mov $number, %eax; syscall; ret`.
static char *write_call(char *code, int number) {
    memcpy(code, "\xb8....\x0f\x05\xc3", 8);
    memcpy(code + 1, &number, 4);
    return code;
}
#else
enum { CALL_SIZE = 12, UP_TO_THE_EDGE = 4 };

// Writes `mov x8, #number; svc #0; ret`.
static char *write_call(char *code, int number) {
    return memcpy(code, (uint32_t[]){0xd2800008 | number << 5, 0xd4000001, 0xd65f03c0}, CALL_SIZE);
}
#endif

static long run(char *code) {
    __builtin___clear_cache(code, code + CALL_SIZE);
    return ((long (*)(void))code)();
}

CASE(writable_and_executable_at_once) {
    char *code = map_pages(2, READ_WRITE | PROT_EXEC);
    EXPECT(run(write_call(code, SYS_getpid)), getpid());
    EXPECT(run(write_call(code, SYS_getppid)), getppid());
    EXPECT(run(write_call(code + PAGE - UP_TO_THE_EDGE, SYS_getpid)), getpid());
    EXITS(SPAWN(EXPECT(run(code), getppid())), 0);
}

CASE(writable_and_executable_in_turn) {
    char *code = write_call(map_pages(1, READ_WRITE), SYS_getpid);
    MUST(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
    for (int i = 0; i < 1000; i++) REQUIRE(run(code) == getpid());
    MUST(mprotect(code, PAGE, READ_WRITE));
    write_call(code, SYS_getppid);
    MUST(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
    EXPECT(run(code), getppid());
    EXPECT(run(MUST(mremap(code, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)0x70000000))), getppid());
}

// not under the Guardian: files cannot be mapped executable
CASE(two_views_of_one_file) {
    int fd = lettered_file(PAGE);
    char *data = MUST(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    write_call(data, SYS_getpid);
    char *code = OK(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0));
    EXPECT(run(code), getpid());
    EXPECT(byte_in_file(fd, 0), *write_call((char[CALL_SIZE]){0}, SYS_getpid));
    write_call(data, SYS_getppid);
    EXPECT(run(code), getppid());
}

// not under the Guardian: files cannot be mapped executable
CASE(a_file_that_changes_between_mappings) {
    int fd = lettered_file(PAGE);
    for (int round = 0; round < 4; round++) {
        MUST(pwrite(fd, write_call((char[CALL_SIZE]){0}, round % 2 ? SYS_getpid : SYS_getppid), CALL_SIZE, 0));
        char *code = MUST(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0));
        EXPECT(run(code), round % 2 ? getpid() : getppid());
        MUST(munmap(code, PAGE));
    }
}

CASE(an_executable_stack) {
    char code[CALL_SIZE] __attribute__((aligned(16)));
    OK(mprotect((void *)((long)code & -PAGE), PAGE, READ_WRITE | PROT_EXEC | PROT_GROWSDOWN));
    EXPECT(run(write_call(code, SYS_getpid)), getpid());
}
