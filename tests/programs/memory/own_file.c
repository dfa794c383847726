// Mappings of a file that never changes: the program's own, which is a trusted file when the program is signed.
#include "memory.h"
#include <link.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#define LENGTH (256 * PAGE)

// Initialised data in which no two words are alike, and of which nothing is touched before a case does so.
extern char data[LENGTH];
__asm__(".pushsection .data; .balign 4096; data: .set word, 1; .rept 262144; .long word; .set word, word + 1; .endr; .popsection");

static int own_file(void) { return MUST(open(test_program, O_RDONLY)); }

static char *map_own(long length, int protection, int flags, off_t offset) {
    return MUST(mmap(NULL, length, protection, flags, own_file(), offset));
}

static bool shows(const char *pages, long length, off_t offset) {
    char *read = map_pages(length / PAGE + 1, READ_WRITE);
    REQUIRE(pread(own_file(), read, length, offset) == length);
    return !memcmp(pages, read, length);
}

CASE(the_end_of_the_file) {
    long size = MUST(lseek(own_file(), 0, SEEK_END)), whole = (size + PAGE - 1) / PAGE * PAGE;
    char *pages = map_own(whole + PAGE, READ_WRITE, MAP_PRIVATE, 0);
    CHECK(shows(pages, size, 0));
    CHECK(size == whole || pages[whole - 1] == 0);
    EXPECT(reading(pages + whole), PAST_THE_END);
    EXPECT(writing(pages + whole), PAST_THE_END);
    FAILS(write(baton_new().ends[1], pages + whole, 1), EFAULT);
    FAILS(madvise(pages, whole + PAGE, MADV_POPULATE_READ), EFAULT);
    EXPECT(reading(map_own(PAGE, PROT_READ, MAP_SHARED, 1L << 40)), PAST_THE_END);
}

CASE(stores_are_private_and_can_be_discarded) {
    char *pages = map_own(LENGTH, READ_WRITE, MAP_PRIVATE, 0), *other = map_own(LENGTH, PROT_READ, MAP_SHARED, 0);
    char stored = ++pages[100 * PAGE];
    EXITS(SPAWN(EXPECT(pages[100 * PAGE], stored); pages[200 * PAGE]++), 0);
    OK(mprotect(pages, LENGTH, PROT_NONE));
    OK(mprotect(pages, LENGTH, PROT_READ));
    EXPECT(pages[100 * PAGE], stored);
    CHECK(shows(other, LENGTH, 0));
    OK(madvise(pages, LENGTH, MADV_DONTNEED));
    CHECK(shows(pages, LENGTH, 0));
    FAILS(mprotect(other, LENGTH, READ_WRITE), EACCES);
}

CASE(moving_and_growing) {
    for (int flags = 0; flags <= MAP_LOCKED; flags += MAP_LOCKED) {
        char *pages = map_own(13 * PAGE, READ_WRITE, MAP_PRIVATE | flags, 3 * PAGE), *target = free_pages(64);
        char stored[] = {++pages[0], ++pages[12 * PAGE]};
        CHECK(mremap(pages, 13 * PAGE, 14 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
        CHECK(mremap(target, 14 * PAGE, 15 * PAGE, 0) == target);
        CHECK(target[0]-- == stored[0] && target[12 * PAGE]-- == stored[1]);
        CHECK(shows(target, 15 * PAGE, 3 * PAGE));
        MUST(munmap(target, 15 * PAGE));
    }
}

// not under the Guardian: Linux cannot read the process's memory
CASE(process_vm_readv_is_the_first_to_touch_it) {
    char *pages = map_own(LENGTH, READ_WRITE, MAP_PRIVATE, 0), *copy = map_pages(LENGTH / PAGE, READ_WRITE);
    EXPECT(process_vm_readv(getpid(), &(struct iovec){copy, LENGTH}, 1, &(struct iovec){pages, LENGTH}, 1, 0), LENGTH);
    CHECK(shows(copy, LENGTH, 0));
}

CASE(system_calls_are_the_first_to_touch_it) {
    EXPECT(pread(own_file(), data + 5, LENGTH / 2, 0), LENGTH / 2);
    CHECK(shows(data + 5, LENGTH / 2, 0));
    int fd = MUST(open("copy", O_RDWR | O_CREAT, 0600));
    EXPECT(sendfile(fd, own_file(), &(off_t){7}, LENGTH), LENGTH);
    CHECK(shows(MUST(mmap(NULL, LENGTH, PROT_READ, MAP_SHARED, fd, 0)), LENGTH, 7));
}

static volatile bool was_on_data;

static void note_stack(UNUSED int number, siginfo_t *info, UNUSED void *context) {
    was_on_data = (char *)info > data && (char *)info < data + LENGTH;
}

CASE(a_signal_frame_is_the_first_to_touch_it) {
    OK(sigaltstack(&(stack_t){.ss_sp = data, .ss_size = LENGTH / 2 + 100}, NULL));
    on_signal(SIGUSR1, note_stack, SA_ONSTACK);
    raise(SIGUSR1);
    CHECK(was_on_data);
}

static volatile bool is_over;

static void *read_until_over(void *page) {
    int sink = MUST(open("sink", O_WRONLY | O_CREAT, 0600));
    while (!is_over) REQUIRE(*(volatile char *)page == ELFMAG0 && pwrite(sink, page, 1, 0) == 1);
    return NULL;
}

// Programs do this to put their code on huge pages.
CASE(a_reader_never_sees_a_mapping_being_replaced) {
    int fd = own_file();
    char *page = map_own(PAGE, PROT_READ, MAP_PRIVATE, 0);
    pthread_t reader = thread_start(read_until_over, page);
    for (int round = 0; round < 2000; round++) {
        char *copy = map_pages(1, READ_WRITE);
        *copy = ELFMAG0;
        MUST(mmap(page, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0));
        MUST(mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page));
    }
    is_over = true;
    CHECK(thread_join(reader) == NULL);
}
