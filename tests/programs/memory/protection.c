// mprotect, and how protection holds against the program and against its system calls.
#include "memory.h"
#include <sys/uio.h>
#include <sys/utsname.h>

CASE(each_protection) {
    char *page = map_pages(1, READ_WRITE);
#ifdef __x86_64__
    *page = 0xc3; // ret
#else
    *(uint32_t *)page = 0xd65f03c0; // ret
#endif
    EXPECT(calling(page), FORBIDDEN);
    OK(mprotect(page, 1, PROT_READ));
    CHECK(reading(page + PAGE - 1) == ALLOWED && writing(page + PAGE - 1) == FORBIDDEN);
    OK(mprotect(page, PAGE, PROT_NONE));
    EXPECT(reading(page), FORBIDDEN);
    // A domain cannot make code.
    if (!AS_DOMAIN) {
        OK(mprotect(page, PAGE, PROT_READ | PROT_EXEC));
        CHECK(calling(page) == ALLOWED && writing(page) == FORBIDDEN);
    }
    OK(mprotect(page, PAGE, PROT_WRITE));
    CHECK(reading(page) == ALLOWED && writing(page) == ALLOWED);
}

CASE(part_of_a_mapping) {
    char *pages = lettered_pages(3);
    OK(mprotect(pages + PAGE, PAGE, PROT_NONE));
    CHECK(writing(pages + PAGE - 1) == ALLOWED && writing(pages + 2 * PAGE) == ALLOWED);
    EXITS(SPAWN(EXPECT(reading(pages + PAGE), FORBIDDEN); OK(mprotect(pages, 3 * PAGE, PROT_READ))), 0);
    EXPECT(reading(pages + PAGE), FORBIDDEN);
    OK(mprotect(pages, 3 * PAGE, READ_WRITE));
    EXPECT(pages[PAGE], 'b');
}

CASE(errors) {
    char *pages = lettered_pages(3);
    FAILS(mprotect(pages + 1, PAGE, PROT_READ), EINVAL);
    FAILS(mprotect(pages, PAGE, 0x100), EINVAL);
    FAILS(mprotect(pages, PAGE, PROT_READ | PROT_GROWSDOWN), EINVAL);
    FAILS(mprotect(pages, -PAGE, PROT_READ), ENOMEM);
    MUST(munmap(pages + PAGE, PAGE));
    OK(mprotect(pages + PAGE, 0, PROT_READ));
    FAILS(mprotect(pages + PAGE, 2 * PAGE, PROT_READ), ENOMEM);
    // Linux changes the pages up to the hole.
    FAILS(mprotect(pages, 3 * PAGE, PROT_READ), ENOMEM);
    CHECK(writing(pages) == FORBIDDEN && writing(pages + 2 * PAGE) == ALLOWED);
}

CASE(system_calls_respect_protection) {
    int zero = MUST(open("/dev/zero", O_RDONLY)), fd = lettered_file(0);
    char *pages = lettered_pages(2);
    MUST(mprotect(pages + PAGE, PAGE, PROT_READ));
    FAILS(read(zero, pages + PAGE, 1), EFAULT);
    FAILS(uname((void *)(pages + PAGE - 8)), EFAULT);
    EXPECT(pages[PAGE], 'b');
    EXPECT(write(fd, pages + PAGE, 1), 1);
    MUST(mprotect(pages + PAGE, PAGE, PROT_NONE));
    FAILS(write(fd, pages + PAGE, 1), EFAULT);
    FAILS(access(pages + PAGE, F_OK), EFAULT);
    EXPECT(write(fd, pages, 2 * PAGE), PAGE);
    EXPECT(read(zero, pages, 2 * PAGE), PAGE);
    OK(access(strcpy(pages + PAGE - 2, "."), F_OK));
}

CASE(addresses_outside_user_space) {
    int fd = lettered_file(PAGE);
    FAILS(pread(fd, (void *)0xffff888000000000, 1, 0), EFAULT);
    FAILS(write(fd, (void *)0x8000000000000000, 1), EFAULT);
    FAILS(write(fd, (void *)-1L, 2), EFAULT);
    FAILS(access((char *)0x7ffffffff000, F_OK), EFAULT);
}

static void *write_until_forbidden(void *page) {
    for (;;) ++*(volatile long *)page;
    return NULL;
}

static void protect_under_a_writer(void) {
    volatile long *page = (void *)map_pages(1, READ_WRITE);
    thread_start(write_until_forbidden, (void *)page);
    while (!*page) nap();
    MUST(mprotect((void *)page, PAGE, PROT_READ));
    pause_forever();
}

CASE(other_threads_see_the_change) { KILLED(SPAWN(protect_under_a_writer()), SIGSEGV); }

CASE(shared_zeros_keep_their_descriptors_access) {
    char *page = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, MUST(open("/dev/zero", O_RDONLY)), 0));
    FAILS(mprotect(page, PAGE, PROT_WRITE), EACCES);
}
