// Linux starts this in place of a domain binary, which names it as its interpreter. It has `cloister run` run that
// binary with all that its user can reach, as Linux would have: build scripts expect that of what they have just built.
//
// The toolchain defines CLOISTER and LIBRARIES as paths. There is no libc, and no pointer may be in static data.

#include <asm/unistd.h>
#include <linux/auxvec.h>
#include <linux/limits.h>

enum { CANNOT_START = 126, MOST_OWN_WORDS = 24 };

__asm__(".globl _start\n_start: mov %rsp, %rdi\n call start");

static long call(long number, long first, long second, long third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return number;
}

// The length of `text` up to `end`, or all of it.
static long length_to(const char *text, char end) {
    long length = 0;
    while (text[length] && text[length] != end) length++;
    return length;
}

static _Noreturn void fail(const char *message) {
    call(__NR_write, 2, (long)message, length_to(message, 0));
    for (;;) call(__NR_exit_group, CANNOT_START, 0, 0);
}

// Adds an option, if its folder exists.
static const char **grant(const char **word, const char *folder, const char *option) {
    if (call(__NR_access, (long)folder, 0, 0) == 0) *word++ = option;
    return word;
}

// Writes a string that is `option` and then `text` up to `end`, and returns where the next may start.
static char *join(char *out, const char *option, const char *text, char end) {
    while (*option) *out++ = *option++;
    while (*text && *text != end) *out++ = *text++;
    *out++ = 0;
    return out;
}

__attribute__((used)) static void start(long *stack) {
    char **arguments = (char **)(stack + 1), **variables = arguments + stack[0] + 1;
    const char *name = arguments[0] ? arguments[0] : "";
    long count = 0, size = sizeof "--argv0=" + length_to(name, 0);
    for (; variables[count]; count++) size += sizeof "--env=" + length_to(variables[count], 0);
    for (const long *pair = (long *)(variables + count + 1); pair[0] != AT_NULL; pair += 2)
        if (pair[0] == AT_SECURE && pair[1]) fail("cloister: a domain cannot gain privileges; clear its set-id bits\n");

    // AT_EXECFN would name the script, when the binary is a script's interpreter.
    static char program[PATH_MAX + 1];
    if (call(__NR_readlink, (long)"/proc/self/exe", (long)program, PATH_MAX) <= 0)
        fail("cloister: cannot read /proc/self/exe; mount /proc, or use `cloister run`\n");

    const char *words[MOST_OWN_WORDS + count + stack[0]], **word = words;
    char strings[size], *text = strings;
    *word++ = CLOISTER;
    *word++ = "run";
    *word++ = "--net";
    *word++ = "--rw=/";
    word = grant(word, "/tmp", "--rw=/tmp");
    word = grant(word, "/var/tmp", "--rw=/var/tmp");
    word = grant(word, "/dev/shm", "--rw=/dev/shm");
    word = grant(word, LIBRARIES "/libc.so", "--ro=" LIBRARIES ":/cloister/1/lib");
    *word++ = text;
    text = join(text, "--argv0=", name, 0);

    // Other users can read arguments, so values stay in the environment. Those of LD_ cannot: they are meant for the
    // program's dynamic loader, and would have Linux's load a domain's libraries into `cloister`.
    char **kept = variables;
    for (char **variable = variables; *variable; variable++) {
        char *assignment = *variable;
        long length = length_to(assignment, '=');
        if (length == 0 || !assignment[length]) continue;
        int is_the_loaders = assignment[0] == 'L' && assignment[1] == 'D' && assignment[2] == '_';
        if (!is_the_loaders) *kept++ = assignment;
        *word++ = text;
        text = join(text, "--env=", assignment, is_the_loaders ? 0 : '=');
    }
    *kept = 0;

    *word++ = "--";
    *word++ = program;
    for (long index = 1; index < stack[0]; index++) *word++ = arguments[index];
    *word = 0;
    call(__NR_execve, (long)CLOISTER, (long)words, (long)variables);
    fail("cloister: cannot start " CLOISTER ", which built this domain; use `cloister run`, or link it again\n");
}
