// Every way in which execve fails and leaves the caller running.
// also: tmp user
#include "test.h"
#include <elf.h>

#define LONGEST_STRING (32 * PAGE)

static char *no_strings[] = {NULL};

static int exec(const char *path) { return execl(path, "name", NULL); }

ROLE(count) {
    int count = 0;
    while (test_argv[3 + count]) count++;
    _exit(count % 100);
}

CASE(paths) {
    FAILS(exec("missing"), ENOENT);
    FAILS(exec(""), ENOENT);
    FAILS(exec("."), EACCES);
    FAILS(exec("/dev/null"), EACCES);
    write_file("plain", "#!/bin/sh\n", 0666);
    FAILS(exec("plain"), EACCES);
    FAILS(exec("plain/more"), ENOTDIR);
    MUST(symlink("loop", "loop"));
    FAILS(exec("loop"), ELOOP);
    char path[PATH_MAX + 1] = "";
    FAILS(exec(memset(path, 'x', NAME_MAX + 1)), ENAMETOOLONG);
    FAILS(exec(memset(path, '/', PATH_MAX)), ENAMETOOLONG);
}

CASE(pointers) {
    FAILS(execve(BAD, no_strings, no_strings), EFAULT);
    FAILS(execve(test_program, BAD, no_strings), EFAULT);
    FAILS(execve(test_program, ROLE_ARGV(count), BAD), EFAULT);
    FAILS(execve(test_program, ROLE_ARGV(count, BAD), no_strings), EFAULT);
    FAILS(execve(test_program, ROLE_ARGV(count), (char *[]){BAD, NULL}), EFAULT);
    char *pages = map_pages(2, PROT_READ | PROT_WRITE);
    MUST(munmap(pages + PAGE, PAGE));
    memset(pages, 'x', PAGE);
    FAILS(execv(test_program, ROLE_ARGV(count, pages)), EFAULT);
    pages[PAGE - 1] = 0;
    EXITS(SPAWN(EXEC_ROLE(count, pages)), 1);
    EXITS(SPAWN(MUST(syscall(SYS_execve, test_program, ROLE_ARGV(count), NULL))), 0);
}

CASE(one_long_string) {
    char *string = calloc(LONGEST_STRING + 1, 1);
    memset(string, 'x', LONGEST_STRING - 1);
    EXITS(SPAWN(EXEC_ROLE(count, string)), 1);
    string[LONGEST_STRING - 1] = 'x';
    FAILS(execv(test_program, ROLE_ARGV(count, string)), E2BIG);
    FAILS(execve(test_program, ROLE_ARGV(count), (char *[]){string, NULL}), E2BIG);
    free(string);
}

static int exec_with_copies(char *string, int copies) {
    char **argv = calloc(copies + 4, sizeof *argv);
    memcpy(argv, ROLE_ARGV(count), 3 * sizeof *argv);
    for (int i = 0; i < copies; i++) argv[3 + i] = string;
    return execv(test_program, argv);
}

CASE(arguments_may_fill_a_quarter_of_the_stack) {
    MUST(setrlimit(RLIMIT_STACK, &(struct rlimit){8 << 20, 8 << 20}));
    char *string = memset(calloc(100001, 1), 'x', 100000);
    EXITS(SPAWN(MUST(exec_with_copies(string, 20))), 20);
    FAILS(exec_with_copies(string, 21), E2BIG);
}

CASE(the_pointers_to_arguments_count_too) {
    MUST(setrlimit(RLIMIT_STACK, &(struct rlimit){8 << 20, 8 << 20}));
    EXITS(SPAWN(MUST(exec_with_copies("", 200003))), 3);
    FAILS(exec_with_copies("", 240000), E2BIG);
}

// A copy of this program, to be damaged.
static struct {
    Elf64_Ehdr header;
    char rest[1 << 20];
} image;
static size_t image_length;

static void load_image(void) {
    int fd = MUST(open(test_program, O_RDONLY));
    image_length = MUST(read(fd, &image, sizeof image));
    close(fd);
}

static int exec_image(void) {
    int fd = MUST(open("image", O_WRONLY | O_CREAT | O_TRUNC, 0755));
    REQUIRE(write(fd, &image, image_length) == (ssize_t)image_length);
    close(fd);
    return execv("./image", ROLE_ARGV(count, "one"));
}

static Elf64_Phdr *interpreter(void) {
    Elf64_Phdr *segment = (void *)((char *)&image + image.header.e_phoff);
    while (segment->p_type != PT_INTERP) segment++;
    return segment;
}

static char *interpreter_path(void) { return (char *)&image + interpreter()->p_offset; }

#define DAMAGED(change) (load_image(), change, exec_image())

// not under the Guardian: it damages a copy of its own file, which is the adapted one
CASE(damaged_headers) {
    EXITS(SPAWN(load_image(); MUST(exec_image())), 1);
    FAILS(DAMAGED(image_length = 0), ENOEXEC);
    FAILS(DAMAGED(image_length = 20), ENOEXEC);
    FAILS(DAMAGED(image_length = 100), ENOEXEC);
    FAILS(DAMAGED(image.header.e_ident[1] = 'e'), ENOEXEC);
    FAILS(DAMAGED(image.header.e_type = ET_REL), ENOEXEC);
    FAILS(DAMAGED(image.header.e_machine = EM_VAX), ENOEXEC);
    FAILS(DAMAGED(image.header.e_phentsize = 55), ENOEXEC);
    FAILS(DAMAGED(image.header.e_phnum = 0), ENOEXEC);
    FAILS(DAMAGED(image.header.e_phoff = 1L << 40), ENOEXEC);
}

// not under the Guardian: the adapted file names no interpreter
ORDINARY_CASE(damaged_interpreters, "a domain's own interpreter is ignored") {
    FAILS(DAMAGED(interpreter()->p_filesz = 1), ENOEXEC);
    FAILS(DAMAGED(interpreter()->p_filesz = PATH_MAX + 1), ENOEXEC);
    FAILS(DAMAGED(interpreter()->p_filesz -= 1), ENOEXEC);
    FAILS(DAMAGED(strcpy(interpreter_path(), "./missing")), ENOENT);
    FAILS(DAMAGED(strcpy(interpreter_path(), ".")), EACCES);
    write_file("text", "#!/bin/sh\n# This is longer than an ELF header, so that its magic number is checked.\n", 0755);
    FAILS(DAMAGED(strcpy(interpreter_path(), "./text")), ELIBBAD);
}

CASE(a_failure_changes_nothing) {
    int fd = MUST(open("/dev/null", O_RDONLY | O_CLOEXEC));
    signal(SIGUSR1, _exit);
    write_file("text", "exit 0\n", 0755);
    FAILS(exec("text"), ENOEXEC);
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(signal(SIGUSR1, SIG_DFL), _exit);
}
