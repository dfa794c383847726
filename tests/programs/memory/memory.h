// Ways to probe memory, for the programs in this folder.
#pragma once
#include "test.h"
#include <setjmp.h>

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

// What a touch of memory led to.
enum touch { ALLOWED, UNMAPPED, FORBIDDEN, PAST_THE_END, WRONG_FAULT };

static sigjmp_buf touch_return;
static volatile char *volatile touch_address;

static inline void touch_faulted(int number, siginfo_t *info, UNUSED void *context) {
    enum touch result = WRONG_FAULT;
    if (number == SIGSEGV && info->si_code == SEGV_MAPERR) result = UNMAPPED;
    if (number == SIGSEGV && info->si_code == SEGV_ACCERR) result = FORBIDDEN;
    if (number == SIGBUS && info->si_code == BUS_ADRERR) result = PAST_THE_END;
    siglongjmp(touch_return, info->si_addr == touch_address ? result : WRONG_FAULT);
}

static inline enum touch touch(void *address, int access) {
    touch_address = address;
    on_signal(SIGSEGV, touch_faulted, 0);
    on_signal(SIGBUS, touch_faulted, 0);
    int result = sigsetjmp(touch_return, true);
    if (result == 0 && access == PROT_READ) (void)*touch_address;
    if (result == 0 && access == PROT_WRITE) __atomic_fetch_add(touch_address, 0, __ATOMIC_SEQ_CST);
    if (result == 0 && access == PROT_EXEC) ((void (*)(void))touch_address)();
    signal(SIGSEGV, SIG_DFL);
    signal(SIGBUS, SIG_DFL);
    return result;
}

static inline enum touch reading(void *address) { return touch(address, PROT_READ); }
static inline enum touch writing(void *address) { return touch(address, PROT_WRITE); }
static inline enum touch calling(void *address) { return touch(address, PROT_EXEC); }

// Maps pages that are filled with 'a', 'b', 'c' and so on.
static inline char *lettered_pages(long count) {
    char *pages = map_pages(count, READ_WRITE);
    for (long i = 0; i < count; i++) memset(pages + i * PAGE, 'a' + i, PAGE);
    return pages;
}

// Makes "file" with `length` bytes of lettered pages, and opens it for reading and writing.
static inline int lettered_file(long length) {
    int fd = MUST(open("file", O_RDWR | O_CREAT | O_TRUNC, 0644));
    REQUIRE(write(fd, lettered_pages(length / PAGE + 1), length) == length);
    return fd;
}

static inline char byte_in_file(int fd, off_t offset) {
    char byte;
    REQUIRE(pread(fd, &byte, 1, offset) == 1);
    return byte;
}

// Finds a range where nothing is mapped.
static inline char *free_pages(long count) {
    char *pages = map_pages(count, PROT_NONE);
    MUST(munmap(pages, count * PAGE));
    return pages;
}
