// Makes system calls with random arguments. It runs only on Cloister, and aims at nothing outside the application.
#include "fuzz.h"
#include <sys/socket.h>
#include <sys/time.h>

#define CHILDREN_PER_SEED 4
#define CALLS_PER_CHILD 300
#define CALL_NUMBERS 470
#define ARENA_PAGES 16
#define PLAYGROUND_PAGES 64

// What arguments usually mean, so that a call often gets past its first checks: d a descriptor, s a path, p a pointer,
// a an address to map, l a length, n a small number and f flags. Other calls get any of these.
static const char *const shapes[CALL_NUMBERS] = {
    [SYS_read] = "dpl", [SYS_write] = "dpl", [SYS_pread64] = "dpll", [SYS_pwrite64] = "dpll", [SYS_readv] = "dpn",
    [SYS_writev] = "dpn", [SYS_preadv2] = "dpnllf", [SYS_pwritev2] = "dpnllf", [SYS_lseek] = "dln",
    [SYS_open] = "sff", [SYS_openat] = "dsff", [SYS_close] = "d", [SYS_dup3] = "ddf", [SYS_fcntl] = "dnp",
    [SYS_ioctl] = "dfp", [SYS_flock] = "dn", [SYS_ftruncate] = "dl", [SYS_fallocate] = "dfll",
    [SYS_getdents64] = "dpl", [SYS_newfstatat] = "dspf", [SYS_statx] = "dsffp", [SYS_mkdirat] = "dsf",
    [SYS_mknodat] = "dsfn", [SYS_unlinkat] = "dsf", [SYS_rename] = "ss", [SYS_renameat2] = "dsdsn",
    [SYS_linkat] = "dsdsf", [SYS_symlink] = "ss", [SYS_readlink] = "spl", [SYS_rmdir] = "s", [SYS_chdir] = "s",
    [SYS_fchdir] = "d", [SYS_getcwd] = "pl", [SYS_fchmodat] = "dsf", [SYS_utimensat] = "dspf",
    [SYS_sendfile] = "ddpl", [SYS_splice] = "dpdplf", [SYS_copy_file_range] = "dpdplf", [SYS_pipe2] = "pf",
    [SYS_poll] = "pnn", [SYS_ppoll] = "pnppn", [SYS_select] = "npppp", [SYS_pselect6] = "nppppp",
    [SYS_epoll_create1] = "f", [SYS_epoll_ctl] = "dndp", [SYS_epoll_wait] = "dpnn", [SYS_eventfd2] = "nf",
    [SYS_mmap] = "alnfdl", [SYS_munmap] = "al", [SYS_mprotect] = "aln", [SYS_mremap] = "allna",
    [SYS_madvise] = "aln", [SYS_msync] = "aln", [SYS_mincore] = "alp", [SYS_mlock] = "al", [SYS_futex] = "pnnppf",
    [SYS_clone] = "fpppp", [SYS_clone3] = "pl", [SYS_execve] = "spp", [SYS_execveat] = "dsppf",
    [SYS_wait4] = "npfp", [SYS_waitid] = "nnpfp", [SYS_rt_sigaction] = "nppn", [SYS_rt_sigprocmask] = "nppn",
    [SYS_rt_sigtimedwait] = "pppn", [SYS_sigaltstack] = "pp", [SYS_prctl] = "npnnn", [SYS_prlimit64] = "nnpp",
    [SYS_clock_nanosleep] = "nnpp", [SYS_setitimer] = "npp", [SYS_timer_create] = "npp", [SYS_timer_settime] = "nnpp",
};

static char long_name[NAME_MAX + 2], long_path[PATH_MAX + 2];
// None leads to a folder of the host's but the throwaway one.
static const char *const paths[] = {
    "", ".", "..", "file", "file/", "new", "folder", "folder/", "folder/..", "folder/inner", "folder/inner/new", "link",
    "link/inner", "loop", "\xff\n", "/tmp/new", "/dev/shm/new", "/dev/null", "/dev/zero", "/dev/fd/4",
    "/proc/self/maps", "/proc/self/stat", "/proc/self/fd", "/proc/self/cwd", long_name, long_path,
};

// Pointers lead into the arena, which ends at a page that cannot be touched. Mappings come and go in the playground.
static char *arena, *playground;

static uint64_t argument(char kind) {
    if (!kind || below(8) == 0) kind = "dspalnfer"[below(9)];
    switch (kind) {
    case 'd': return below(6) ? below(16) : (uint64_t)AT_FDCWD;
    case 's': return (uintptr_t)ANY_OF(paths);
    case 'p':
        if (below(8) == 0) return below(2) ? 0 : (uintptr_t)arena + ARENA_PAGES * PAGE - below(32);
        return (uintptr_t)arena + 8 * below(PAGE / 8);
    case 'a': return (uintptr_t)playground + PAGE * below(PLAYGROUND_PAGES);
    case 'l': return below(2) ? below(200) : PAGE * below(8);
    case 'n': return below(4) ? below(9) : below(70);
    case 'f': return below(4) ? random_word() & random_word() & random_word() & (below(2) ? 0xfff : 0xffffffff) : 0;
    case 'e': return edge();
    default: return random_word();
    }
}

// Keeps a call from harming the watchdog or naming a network, and says whether to make it.
static bool tame(long number, uint64_t *arguments) {
    switch (number) {
    case SYS_kill: case SYS_tkill: case SYS_tgkill: case SYS_rt_sigqueueinfo: case SYS_rt_tgsigqueueinfo:
    case SYS_prlimit64: case SYS_pidfd_open: case SYS_process_vm_writev:
        arguments[0] = below(4) ? getpid() : 0x7ffffff0;
        return true;
    case SYS_socket: case SYS_socketpair:
        arguments[0] = AF_UNIX;
        return true;
    case SYS_ptrace:
        return false;
    case SYS_exit: case SYS_exit_group: case SYS_rt_sigreturn:
        return below(8) == 0;
    default:
        return true;
    }
}

// A process or thread that the call starts exits at once, without touching the stack that it may share with us.
static void call(long number, const uint64_t *arguments) {
    long forks = number == SYS_fork || number == SYS_vfork || number == SYS_clone || number == SYS_clone3;
    uint64_t fourth = arguments[3], fifth = arguments[4], sixth = arguments[5];
    register uint64_t r10 asm("r10") = fourth, r8 asm("r8") = fifth, r9 asm("r9") = sixth;
    asm volatile("syscall; test %%rax, %%rax; jnz 1f; test %%rbx, %%rbx; jz 1f; mov $60, %%eax; syscall; 1:"
                 : "+a"(number)
                 : "b"(forks), "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8), "r"(r9)
                 : "rcx", "r11", "memory", "cc");
}

static void nothing(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {}

static int child_number;

static void furnish(void) {
    char folder[64];
    sprintf(folder, "%s/%ld.%d", child_number % 2 ? "/tmp" : FUZZ_FOLDER, seed, child_number);
    MUST(mkdir(folder, 0755) | chdir(folder));
    MUST(mkdir("folder", 0755) | mkdir("folder/inner", 0755) | symlink("folder", "link") | symlink("loop", "loop"));
    write_file("file", "#!file\n", 0755);
    MUST(open("file", O_RDWR));
    MUST(open("folder", O_RDONLY));
    MUST(open("folder/inner", O_PATH));
    MUST(pipe2((int[2]){0}, O_NONBLOCK));
    memset(long_name, 'x', sizeof long_name - 1);
    for (size_t i = 0; i < sizeof long_path - 1; i++) long_path[i] = "./"[i % 2];
    playground = map_pages(PLAYGROUND_PAGES + 8, PROT_READ | PROT_WRITE);
    arena = map_pages(ARENA_PAGES + 1, PROT_READ | PROT_WRITE);
    MUST(mprotect(arena + ARENA_PAGES * PAGE, PAGE, PROT_NONE));
    sigset_t *fatal = SIGNALS(SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGILL, SIGFPE);
    for (int number = 1; number <= SIGSYS; number++)
        if (!sigismember(fatal, number)) on_signal(number, nothing, 0);
    // This gets the child out of most calls that block.
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){{.tv_usec = 5000}, {.tv_usec = 5000}}, NULL));
}

// Fills the arena with pairs, since the structures that calls read are often such: buffers, times and events.
static void fill_arena(void) {
    static const char *const pairs[] = {"pl", "nn", "df"};
    const char *pair = ANY_OF(pairs);
    for (int word = 0; word < PAGE / 8; word++) ((uint64_t *)arena)[word] = argument(pair[word % 2]);
}

static void make_calls(void) {
    furnish();
    for (int i = 0; i < CALLS_PER_CHILD; i++) {
        if (i % 16 == 0) fill_arena();
        long number = below(CALL_NUMBERS);
        if (below(2))
            while (!shapes[number]) number = below(CALL_NUMBERS);
        const char *shape = shapes[number] ?: "";
        uint64_t arguments[6];
        for (int at = 0; at < 6; at++) arguments[at] = argument(*shape ? *shape++ : 0);
        ++*progress;
        if (tame(number, arguments)) call(number, arguments);
    }
}

static long calls, children;

static void try_seed(void) {
    for (child_number = 0; child_number < CHILDREN_PER_SEED; child_number++) {
        random_state = random_word();
        run_watched(make_calls, PATIENCE);
        calls += *progress;
        children++;
    }
}

ROLE(fuzz) {
    for_each_seed(try_seed);
    // Children that all died at once would have tested nothing.
    CHECK(calls >= 10 * children);
}
