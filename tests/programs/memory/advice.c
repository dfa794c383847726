// madvise, mincore and mlock.
// also: user
#include "memory.h"

CASE(dontneed) {
    char *pages = lettered_pages(3), *shared = shared_page();
    EXITS(SPAWN(MUST(madvise(pages, 3 * PAGE, MADV_DONTNEED))), 0);
    OK(madvise(pages + PAGE, 1, MADV_DONTNEED));
    CHECK(pages[PAGE - 1] == 'a' && pages[2 * PAGE - 1] == 0 && pages[2 * PAGE] == 'c');
    MUST(mprotect(pages, PAGE, PROT_NONE));
    OK(madvise(pages, PAGE, MADV_DONTNEED));
    MUST(mprotect(pages, PAGE, PROT_READ));
    EXPECT(pages[0], 0);
    *shared = 1;
    CHECK(madvise(shared, PAGE, MADV_DONTNEED) == 0 && *shared == 1);
    CHECK(madvise(shared, PAGE, MADV_REMOVE) == 0 && *shared == 0);
}

CASE(free) {
    volatile char *pages = lettered_pages(2);
    OK(madvise((char *)pages, 2 * PAGE, MADV_FREE));
    pages[0] = 'x';
    char kept = pages[PAGE];
    CHECK(pages[0] == 'x' && (kept == 'b' || kept == 0));
    FAILS(madvise(shared_page(), PAGE, MADV_FREE), EINVAL);
}

CASE(dontfork) {
    char *pages = lettered_pages(2);
    OK(madvise(pages, PAGE, MADV_DONTFORK));
    pid_t child = SPAWN({
        CHECK(reading(pages) == UNMAPPED && pages[PAGE] == 'b');
        EXPECT(mmap(pages, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), pages);
    });
    EXITS(child, 0);
    OK(madvise(pages, PAGE, MADV_DOFORK));
    EXITS(SPAWN(_exit(pages[0])), 'a');
}

CASE(wipeonfork) {
    char *pages = lettered_pages(2);
    OK(madvise(pages, PAGE, MADV_WIPEONFORK));
    pid_t child = SPAWN(CHECK(pages[0] == 0 && pages[PAGE] == 'b'); pages[0] = 1; EXITS(SPAWN(_exit(pages[0])), 0));
    EXITS(child, 0);
    OK(madvise(pages, PAGE, MADV_KEEPONFORK));
    EXITS(SPAWN(_exit(pages[0])), 'a');
    FAILS(madvise(shared_page(), PAGE, MADV_WIPEONFORK), EINVAL);
}

CASE(hints_and_errors) {
    char *pages = lettered_pages(3);
    int hints[] = {MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTDUMP, MADV_DODUMP, MADV_COLD};
    for (size_t i = 0; i < COUNT(hints); i++) CHECK(madvise(pages, PAGE, hints[i]) == 0 && pages[0] == 'a');
    FAILS(madvise(pages, PAGE, 999), EINVAL);
    FAILS(madvise(pages + 1, PAGE, MADV_NORMAL), EINVAL);
    FAILS(madvise(pages, -PAGE, MADV_NORMAL), EINVAL);
    FAILS(madvise(pages, PAGE, MADV_REMOVE), EINVAL);
    MUST(munmap(pages + PAGE, PAGE));
    OK(madvise(pages + PAGE, 0, MADV_DONTNEED));
    // The advice applies on both sides of a hole.
    FAILS(madvise(pages, 3 * PAGE, MADV_DONTNEED), ENOMEM);
    CHECK(pages[0] == 0 && pages[2 * PAGE] == 0);
}

CASE(mincore) {
    char *pages = lettered_pages(3);
    MUST(mlock(pages, 3 * PAGE));
    unsigned char resident[4] = {0, 0, 0, 0xaa};
    OK(mincore(pages, 2 * PAGE + 1, resident));
    CHECK(resident[0] & resident[1] & resident[2] & 1 && resident[3] == 0xaa);
    FAILS(mincore(pages + 1, PAGE, resident), EINVAL);
    FAILS(mincore(pages, PAGE, BAD), EFAULT);
    MUST(munmap(pages + PAGE, PAGE));
    FAILS(mincore(pages, 3 * PAGE, resident), ENOMEM);
}

// The usual limit is 8 MiB, and it does not bind root.
CASE(mlock_past_the_limit) {
    size_t length = 16 << 20;
    void *pages = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    say("locked: %s", mlock(pages, length) == 0 ? "yes" : strerror(errno));
}

CASE(mlock) {
    char *pages = lettered_pages(2);
    OK(mlock(pages + 1, 10));
    FAILS(madvise(pages, PAGE, MADV_DONTNEED), EINVAL);
    EXITS(SPAWN(OK(madvise(pages, PAGE, MADV_DONTNEED))), 0);
    OK(munlock(pages, 2 * PAGE));
    OK(madvise(pages, PAGE, MADV_DONTNEED));
    OK(mlock2(pages, PAGE, MLOCK_ONFAULT));
    FAILS(mlock2(pages, PAGE, 2), EINVAL);
    FAILS(mlock(free_pages(1), PAGE), ENOMEM);
    FAILS(munlock(free_pages(1), PAGE), ENOMEM);
    FAILS(mlockall(0), EINVAL);
    FAILS(mlockall(MCL_ONFAULT), EINVAL);
    OK(munlockall());
}
