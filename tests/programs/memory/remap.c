// mremap.
#include "memory.h"

#define MOVE_TO (MREMAP_MAYMOVE | MREMAP_FIXED)

CASE(in_place) {
    char *pages = lettered_pages(4);
    EXPECT(mremap(pages, 4 * PAGE, 4 * PAGE, 0), pages);
    EXPECT(mremap(pages, 4 * PAGE, PAGE + 1, 0), pages);
    CHECK(pages[PAGE] == 'b' && reading(pages + 2 * PAGE) == UNMAPPED);
    EXPECT(mremap(pages, 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE), pages);
    CHECK(pages[PAGE] == 'b' && pages[2 * PAGE] == 0 && writing(pages + 3 * PAGE) == ALLOWED);
}

CASE(moving_when_there_is_no_room) {
    char *pages = lettered_pages(3);
    FAILS(mremap(pages + PAGE, PAGE, 2 * PAGE, 0), ENOMEM);
    char *moved = OK(mremap(pages + PAGE, PAGE, 2 * PAGE, MREMAP_MAYMOVE));
    CHECK(moved[0] == 'b' && moved[PAGE] == 0);
    CHECK(pages[0] == 'a' && reading(pages + PAGE) == UNMAPPED && pages[2 * PAGE] == 'c');
}

CASE(moving_to_a_chosen_place) {
    char *source = lettered_pages(3), *target = lettered_pages(4);
    MUST(mprotect(source, 3 * PAGE, PROT_READ));
    EXPECT(mremap(source, 3 * PAGE, 2 * PAGE, MOVE_TO, target + PAGE), target + PAGE);
    CHECK(target[0] == 'a' && target[PAGE] == 'a' && target[2 * PAGE] == 'b' && target[3 * PAGE] == 'd');
    EXPECT(writing(target + PAGE), FORBIDDEN);
    CHECK(reading(source) == UNMAPPED && reading(source + 2 * PAGE) == UNMAPPED);
}

CASE(leaving_the_old_range_mapped) {
    char *page = lettered_pages(1);
    char *moved = OK(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL));
    CHECK(*moved == 'a' && *page == 0);
}

CASE(neighbours_merge_into_one_mapping) {
    char *pages = free_pages(2);
    for (int i = 0; i < 2; i++) MUST(mmap(pages + i * PAGE, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0));
    pages[PAGE] = 'x';
    MUST(mprotect(pages, PAGE, PROT_READ));
    FAILS(mremap(pages, 2 * PAGE, 100 * PAGE, MREMAP_MAYMOVE), EFAULT);
    MUST(mprotect(pages, PAGE, READ_WRITE));
    EXPECT(((char *)MUST(mremap(pages, 2 * PAGE, 100 * PAGE, MREMAP_MAYMOVE)))[PAGE], 'x');
}

CASE(shared_memory_stays_shared) {
    volatile char *page = shared_page();
    volatile char *alias = OK(mremap((char *)page, 0, PAGE, MREMAP_MAYMOVE));
    *alias = 1;
    CHECK(alias != page && *page == 1);
    EXITS(SPAWN(*(char *)MUST(mremap((char *)page, PAGE, PAGE, MOVE_TO, free_pages(1))) = 2), 0);
    EXPECT(*page, 2);
}

CASE(errors) {
    char *pages = lettered_pages(3);
    FAILS(mremap(pages + 1, PAGE, PAGE, 0), EINVAL);
    FAILS(mremap(pages, PAGE, 0, 0), EINVAL);
    FAILS(syscall(SYS_mremap, pages, PAGE, PAGE, 0x100, 0), EINVAL);
    FAILS(mremap(pages, 0, PAGE, MREMAP_MAYMOVE), EINVAL);
    FAILS(mremap(pages, PAGE, PAGE, MREMAP_FIXED, pages + PAGE), EINVAL);
    FAILS(mremap(pages, PAGE, PAGE, MOVE_TO, pages + PAGE + 1), EINVAL);
    FAILS(mremap(pages, 2 * PAGE, 2 * PAGE, MOVE_TO, pages + PAGE), EINVAL);
    FAILS(mremap(pages, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL), EINVAL);
    FAILS(mremap(free_pages(1), PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
    CHECK(pages[0] == 'a' && pages[PAGE] == 'b' && pages[2 * PAGE] == 'c');
}

CASE(realloc_keeps_growing) {
    char *block = NULL;
    for (int bits = 12; bits <= 27; bits++) {
        char *grown = realloc(block, 1L << bits);
        REQUIRE(grown);
        block = grown;
        block[(1L << bits) - 1] = bits;
    }
    for (int bits = 12; bits <= 27; bits++) REQUIRE(block[(1L << bits) - 1] == bits);
    EXITS(SPAWN(_exit(block[(1L << 20) - 1])), 20);
}

CASE(the_pages_of_a_shared_mapping_can_be_rearranged) {
    int fd = MUST(open("file", O_CREAT | O_RDWR, 0600));
    MUST(ftruncate(fd, 2 * PAGE));
    for (int anonymous = 0; anonymous <= MAP_ANONYMOUS; anonymous += MAP_ANONYMOUS) {
        volatile char *pages = MUST(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | anonymous, fd, 0));
        pages[PAGE] = 1;
        FAILS(remap_file_pages((char *)pages, PAGE, PROT_READ, 1, 0), EINVAL);
        OK(remap_file_pages((char *)pages, PAGE, 0, 1, 0));
        EXPECT(pages[0]++, 1);
        EXPECT(pages[PAGE], 2);
    }
    FAILS(remap_file_pages(MUST(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0)), PAGE, 0, 1, 0), EINVAL);
}
