// mmap and munmap of anonymous memory, and where mappings go.
// also: non-pie
#include "memory.h"

#ifdef __x86_64__
#define USER_TOP (1L << 47)
#define GO_ARENA 0xc000000000
#define HUGE_SIZE (1L << 40)
#else // Addresses have from 39 to 48 bits.
#define USER_TOP (1L << 48)
#define GO_ARENA 0x4000000000
#define HUGE_SIZE (1L << 37)
#endif

static char *map_at(void *address, size_t length, int flags) {
    return mmap(address, length, READ_WRITE, ANONYMOUS | flags, -1, 0);
}

CASE(lengths_round_up_to_zeroed_pages) {
    char *pages = OK(map_at(NULL, PAGE + 1, 0));
    EXPECT((long)pages % PAGE, 0);
    CHECK(pages[0] == 0 && pages[2 * PAGE - 1] == 0);
    pages[PAGE] = 1;
    OK(munmap(pages, PAGE + 1));
    EXPECT(reading(pages + 2 * PAGE - 1), UNMAPPED);
    EXPECT(map_at(pages, 2 * PAGE, MAP_FIXED)[PAGE], 0);
    OK(mmap(NULL, PAGE, PROT_READ, ANONYMOUS | MAP_POPULATE | MAP_STACK | MAP_NORESERVE, 99, 0));
}

CASE(errors) {
    char *page = map_pages(1, READ_WRITE);
    FAILS(map_at(NULL, 0, 0), EINVAL);
    FAILS(map_at(NULL, -1, 0), ENOMEM);
    FAILS(map_at(NULL, USER_TOP, MAP_NORESERVE), ENOMEM);
    FAILS(map_at(page + 1, PAGE, MAP_FIXED), EINVAL);
    FAILS(map_at((void *)(-16 * PAGE), PAGE, MAP_FIXED), ENOMEM);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_ANONYMOUS, -1, 0), EINVAL);
    FAILS(syscall(SYS_mmap, NULL, PAGE, PROT_READ, ANONYMOUS, -1, 1), EINVAL);
    FAILS(munmap(page + 1, PAGE), EINVAL);
    FAILS(munmap(page, 0), EINVAL);
    FAILS(munmap(page, -PAGE), EINVAL);
    FAILS(munmap((void *)(-16 * PAGE), PAGE), EINVAL);
    EXPECT(writing(page), ALLOWED);
}

CASE(hints) {
    char *free = free_pages(8);
    EXPECT(map_at(free + PAGE, PAGE, 0), free + PAGE);
    CHECK(MUST(map_at(free + PAGE, PAGE, 0)) != free + PAGE);
    EXPECT(map_at((void *)0x70000000, PAGE, 0), 0x70000000);
    // Go's runtime asks for this address, which is beyond a domain's 4 GiB.
    if (!AS_DOMAIN) EXPECT(map_at((void *)GO_ARENA, 64 << 20, MAP_NORESERVE), GO_ARENA);
    OK(map_at((void *)(-16 * PAGE), PAGE, 0));
#ifdef MAP_32BIT
    CHECK((uintptr_t)MUST(map_at(NULL, 1 << 20, MAP_32BIT)) + (1 << 20) <= 1UL << 31);
#endif
}

CASE(fixed_replaces) {
    char *pages = lettered_pages(3);
    EXPECT(map_at(pages + PAGE, PAGE, MAP_FIXED), pages + PAGE);
    CHECK(pages[PAGE - 1] == 'a' && pages[PAGE] == 0 && pages[2 * PAGE] == 'c');
    MUST(munmap(pages, PAGE));
    FAILS(map_at(pages, 2 * PAGE, MAP_FIXED_NOREPLACE), EEXIST);
    EXPECT(reading(pages), UNMAPPED);
    EXPECT(map_at(pages, PAGE, MAP_FIXED_NOREPLACE), pages);
}

CASE(unmapping_splits_and_spans) {
    char *pages = lettered_pages(5);
    OK(munmap(pages + 2 * PAGE, PAGE));
    OK(munmap(pages + 2 * PAGE, PAGE));
    EXPECT(reading(pages + 2 * PAGE), UNMAPPED);
    CHECK(pages[2 * PAGE - 1] == 'b' && pages[3 * PAGE] == 'd');
    OK(munmap(pages + PAGE, 3 * PAGE));
    CHECK(reading(pages + PAGE) == UNMAPPED && reading(pages + 3 * PAGE) == UNMAPPED);
    CHECK(pages[0] == 'a' && pages[4 * PAGE] == 'e');
}

CASE(shared_with_children) {
    char *pages = MUST(mmap(NULL, 3 * PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    pages[0] = 1;
    EXITS(SPAWN(pages[2 * PAGE] = pages[0] + 1; MUST(munmap(pages, 3 * PAGE))), 0);
    MUST(munmap(pages, PAGE));
    EXPECT(pages[2 * PAGE], 2);
    int zero = MUST(open("/dev/zero", O_RDWR));
    char *shared = OK(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, zero, 0));
    char *private = OK(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, zero, 0));
    EXITS(SPAWN(*shared = *private = 1), 0);
    CHECK(*shared == 1 && *private == 0);
}

ORDINARY_CASE(a_huge_reservation_costs_nothing, "it needs more than 4 GiB") {
    char *reserved = OK(mmap(NULL, HUGE_SIZE, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0));
    char *middle = reserved + HUGE_SIZE / 2;
    OK(mprotect(middle, PAGE, READ_WRITE));
    *middle = 7;
    EXITS(SPAWN(_exit(*middle)), 7);
    OK(munmap(reserved, HUGE_SIZE));
}

CASE(many_mappings) {
    enum { PAGES = 20000 };
    char *pages = map_pages(PAGES, PROT_READ);
    for (long i = 0; i < PAGES; i += 2) MUST(mprotect(pages + i * PAGE, PAGE, READ_WRITE));
    EXITS(SPAWN(CHECK(writing(pages + 10000 * PAGE) == ALLOWED && writing(pages + 10001 * PAGE) == FORBIDDEN)), 0);
    OK(munmap(pages, PAGES * PAGE));
}

CASE(the_break) {
    char *start = sbrk(0), *page = (char *)(((long)start + PAGE - 1) & -PAGE);
    EXPECT(syscall(SYS_brk, 0), start);
    EXPECT(syscall(SYS_brk, page + PAGE + 1), page + PAGE + 1);
    CHECK(writing(page + 2 * PAGE - 1) == ALLOWED && reading(page + 2 * PAGE) == UNMAPPED);
    page[0] = page[PAGE] = 1;
    EXITS(SPAWN(EXPECT(syscall(SYS_brk, 0), page + PAGE + 1); MUST(brk(page))), 0);
    EXPECT(syscall(SYS_brk, page + PAGE), page + PAGE);
    EXPECT(reading(page + PAGE), UNMAPPED);
    OK(brk(page + 2 * PAGE));
    CHECK(page[0] == 1 && page[PAGE] == 0);
    // A refused call returns the old break.
    EXPECT(syscall(SYS_brk, PAGE), page + 2 * PAGE);
    EXPECT(syscall(SYS_brk, -1L), page + 2 * PAGE);
    MUST(map_at(page + 10 * PAGE, PAGE, MAP_FIXED_NOREPLACE));
    EXPECT(syscall(SYS_brk, page + 20 * PAGE), page + 2 * PAGE);
}
