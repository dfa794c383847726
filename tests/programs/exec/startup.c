// What each kind of ELF file finds when it starts: its stack, auxiliary vector, segments and vDSO.
// also: non-pie static static-pie user
#include "test.h"
#include <elf.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/time.h>

extern const Elf64_Ehdr __ehdr_start;
extern char _start[], _end[];

#ifdef __x86_64__
#define VDSO_PREFIX "__vdso_"
#define VDSO_VERSION "LINUX_2.6"
#define VDSO_VERSION_HASH 0x3ae75f6
#else
#define VDSO_PREFIX "__kernel_"
#define VDSO_VERSION "LINUX_2.6.39"
#define VDSO_VERSION_HASH 0x75fcb89
#endif

int initialised = 42;
char zeroed[3 * PAGE + 17];
__thread int thread_local_value = 7;

static bool has_interpreter(void) {
    const Elf64_Phdr *segments = (const void *)getauxval(AT_PHDR);
    for (int i = 0; i < __ehdr_start.e_phnum; i++)
        if (segments[i].p_type == PT_INTERP) return true;
    return false;
}

CASE(segments) {
    EXPECT(initialised, 42);
    EXPECT(thread_local_value, 7);
    CHECK(zeroed[0] == 0 && !memcmp(zeroed, zeroed + 1, sizeof zeroed - 1));
    KILLED(SPAWN(*(volatile char *)"a constant" = 0), SIGSEGV);
    KILLED(SPAWN(*(volatile char *)_start = 0), SIGSEGV);
    KILLED(SPAWN(zeroed[0] = 0xc3; ((void (*)(void))zeroed)()), SIGSEGV);
}

// not under the Guardian: Linux places the heap for the adapted file, which has no interpreter
CASE(the_heap_follows_the_segments) {
    CHECK((char *)sbrk(0) >= _end || !has_interpreter());
}

CASE(stack_layout) {
    long *count = (long *)test_argv - 1;
    EXPECT((uintptr_t)count % 16, 0);
    CHECK(test_argv[*count] == NULL && environ == test_argv + *count + 1);
    // Programs that set their title rely on the strings being packed in this order.
    CHECK(environ[0] == strchr(test_argv[*count - 1], 0) + 1);
    CHECK(environ[1] == strchr(environ[0], 0) + 1);
}

CASE(auxiliary_vector) {
    EXPECT(getauxval(AT_PAGESZ), PAGE);
    EXPECT(getauxval(AT_CLKTCK), 100);
    EXPECT(getauxval(AT_PHDR), (const char *)&__ehdr_start + __ehdr_start.e_phoff);
    EXPECT(getauxval(AT_PHENT), sizeof(Elf64_Phdr));
    EXPECT(getauxval(AT_PHNUM), __ehdr_start.e_phnum);
    EXPECT(getauxval(AT_ENTRY), _start);
    CHECK(getauxval(AT_UID) == getuid() && getauxval(AT_EUID) == geteuid());
    CHECK(getauxval(AT_GID) == getgid() && getauxval(AT_EGID) == getegid());
    EXPECT_STR((char *)getauxval(AT_PLATFORM), MACHINE);
    EXPECT_STR((char *)getauxval(AT_EXECFN), test_program);
    CHECK(memcmp((void *)getauxval(AT_RANDOM), zeroed, 16) != 0);
    CHECK(getauxval(AT_MINSIGSTKSZ) >= 1024);
    char *base = (char *)getauxval(AT_BASE);
    CHECK(has_interpreter() ? !memcmp(base, ELFMAG, SELFMAG) : base == NULL);
}

// not under the Guardian: it sets AT_SECURE, since Linux chooses the variables
CASE(secure_mode_is_off) {
    errno = 0;
    CHECK(getauxval(AT_SECURE) == 0 && errno == 0);
}

ROLE(differs_from_random) { _exit(strtoul(test_argv[3], NULL, 16) == *(unsigned long *)getauxval(AT_RANDOM)); }

CASE(each_exec_gets_new_random_bytes) {
    char ours[32];
    sprintf(ours, "%lx", *(unsigned long *)getauxval(AT_RANDOM));
    EXITS(SPAWN(EXEC_ROLE(differs_from_random, ours)), 0);
}

CASE(own_path) {
    char path[PATH_MAX] = "";
    OK(readlink("/proc/self/exe", path, sizeof path - 1));
    EXPECT_STR(path, test_program);
    EXITS(SPAWN(MUST(execv("/proc/self/exe", ROLE_ARGV(differs_from_random, "0")))), 0);
}

// Finds a function as Go's runtime does, with no help from the C library.
static void *vdso_function(const char *name) {
    char *base = (char *)getauxval(AT_SYSINFO_EHDR);
    Elf64_Ehdr *header = (void *)base;
    Elf64_Dyn *entry = NULL;
    char *bias = NULL;
    for (int i = header->e_phnum - 1; i >= 0; i--) {
        Elf64_Phdr *segment = (Elf64_Phdr *)(base + header->e_phoff) + i;
        if (segment->p_type == PT_LOAD) bias = base + segment->p_offset - segment->p_vaddr;
        if (segment->p_type == PT_DYNAMIC) entry = (void *)(base + segment->p_offset);
    }
    if (!entry) return NULL;
    void *tables[DT_NUM] = {0};
    Elf64_Verdef *version = NULL;
    Elf64_Half *versions = NULL;
    for (; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag < DT_NUM) tables[entry->d_tag] = bias + entry->d_un.d_ptr;
        if (entry->d_tag == DT_VERDEF) version = (void *)(bias + entry->d_un.d_ptr);
        if (entry->d_tag == DT_VERSYM) versions = (void *)(bias + entry->d_un.d_ptr);
    }
    REQUIRE(tables[DT_HASH] && tables[DT_SYMTAB] && tables[DT_STRTAB] && version && versions);
    REQUIRE(version->vd_flags == VER_FLG_BASE);
    version = (void *)((char *)version + version->vd_next);
    Elf64_Verdaux *label = (void *)((char *)version + version->vd_aux);
    REQUIRE(version->vd_hash == VDSO_VERSION_HASH && !strcmp((char *)tables[DT_STRTAB] + label->vda_name, VDSO_VERSION));
    for (Elf64_Word i = 0; i < ((Elf64_Word *)tables[DT_HASH])[1]; i++) {
        Elf64_Sym *symbol = (Elf64_Sym *)tables[DT_SYMTAB] + i;
        if (versions[i] != version->vd_ndx) continue;
        if (!strcmp((char *)tables[DT_STRTAB] + symbol->st_name, name)) return bias + symbol->st_value;
    }
    return NULL;
}

static long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

// not under the Guardian: there is no vDSO
ORDINARY_CASE(vdso, "a domain has no vDSO") {
    CHECK(!memcmp((void *)getauxval(AT_SYSINFO_EHDR), ELFMAG, SELFMAG));
    int (*get_time)(clockid_t, struct timespec *) = vdso_function(VDSO_PREFIX "clock_gettime");
    int (*get_time_of_day)(struct timeval *, void *) = vdso_function(VDSO_PREFIX "gettimeofday");
    REQUIRE(get_time && get_time_of_day);
    struct timespec before, during, after;
    for (int i = 0; i < 1000; i++) {
        MUST(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &before));
        REQUIRE(get_time(CLOCK_MONOTONIC, &during) == 0);
        MUST(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &after));
        REQUIRE(nanoseconds(before) <= nanoseconds(during) && nanoseconds(during) <= nanoseconds(after));
    }
    EXPECT(get_time(CLOCK_THREAD_CPUTIME_ID, &during), 0);
    EXPECT(get_time(1000, &during), -EINVAL);
    struct timeval now;
    EXPECT(get_time_of_day(&now, NULL), 0);
    CHECK(now.tv_sec > 1700000000 && now.tv_usec < 1000000);
}
