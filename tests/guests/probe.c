// Stands in for a kernel that a program has taken over. It makes any raw call that the test asks for.
//
// A request on standard input is eight words: the entry point, the call's number and its arguments. The reply on
// standard output is the result. The test reaches the probe's memory by having it call `read` and `write`.
#include <sys/syscall.h>

static long call(long number, const long *with) {
    // cppcheck-suppress constStatement ; it does not understand a named register
    register long r10 __asm__("r10") = with[3], r8 __asm__("r8") = with[4], r9 __asm__("r9") = with[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(with[0]), "S"(with[1]), "d"(with[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static long call_32(long number, const long *with) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(with[0]), "c"(with[1]), "d"(with[2]) : "memory");
    return (int)number;
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    static long request[8], result;
    while (call(SYS_read, (long[6]){0, (long)request, sizeof request}) == sizeof request) {
        result = request[0] ? call_32(request[1], request + 2) : call(request[1], request + 2);
        call(SYS_write, (long[6]){1, (long)&result, sizeof result});
    }
    call(SYS_exit_group, (long[6]){0});
}
