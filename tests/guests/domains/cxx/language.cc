// The parts of C++ that need the runtime's help: exceptions, types at run time and the lives of static objects.
#include <cxxabi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <typeinfo>
#include <vector>

#define ALONE __attribute__((noipa))

struct Noisy {
    const char *name;
    explicit Noisy(const char *name) : name(name) { std::printf("made %s\n", name); }
    ~Noisy() { std::printf("ended %s, %d in flight\n", name, std::uncaught_exceptions()); }
};

static Noisy global("a global");

ALONE static void throw_from(int depth) {
    Noisy local("a local");
    if (depth == 0) throw std::out_of_range("the bottom");
    throw_from(depth - 1);
}

// Each of these has a frame that is found in another way.
ALONE static void throw_through_odd_frames(int size) {
    alignas(256) volatile char aligned[300] = {};
    volatile char *sized = static_cast<char *>(__builtin_alloca(size));
    sized[0] = aligned[0];
    auto with_a_large_frame = [](int depth) ALONE {
        volatile char large[40000];
        large[0] = 0;
        throw_from(depth + large[0]);
        large[1] = 0;
    };
    with_a_large_frame(sized[0]);
}

ALONE static long registers_survive(long a, long b, long c, long d, long e) {
    int local = 0, *volatile before = &local;
    try {
        throw_through_odd_frames(100);
    } catch (const std::logic_error &error) {
        std::printf("caught %s, the stack is %s\n", error.what(), before == &local ? "the same" : "another");
    }
    return a + 10 * b + 100 * c + 1000 * d + 10000 * e;
}

static void nesting() {
    try {
        try {
            (void)std::vector<int>(1).at(1);
        } catch (...) {
            std::throw_with_nested(std::runtime_error("outer"));
        }
    } catch (const std::runtime_error &outer) {
        try {
            std::rethrow_if_nested(outer);
        } catch (const std::out_of_range &) {
            std::printf("%s holds out_of_range\n", outer.what());
        }
    }
    try {
        int numbers[] = {2, 1};
        std::qsort(numbers, 2, sizeof *numbers, [](const void *, const void *) -> int { throw "through libc"; });
    } catch (const char *text) {
        std::puts(text);
    }
    try {
        volatile std::size_t too_much = std::size_t(1) << 60;
        std::printf("%p\n", operator new(too_much));
    } catch (const std::bad_alloc &error) {
        std::puts(error.what());
    }
}

struct Base {
    virtual ~Base() = default;
};
struct Left : virtual Base {};
struct Right : virtual Base {
    virtual int side() { return 2; }
};
template <class T> struct Both : Left, Right {
    int side() override { return 3; }
};

ALONE static void types(Left &left) {
    int (Right::*member)() = &Right::side;
    std::printf("side %d\n", (dynamic_cast<Right &>(left).*member)());
    std::puts(abi::__cxa_demangle(typeid(left).name(), nullptr, nullptr, nullptr));
    try {
        (void)dynamic_cast<Both<char> &>(left);
    } catch (const std::bad_cast &error) {
        std::puts(error.what());
    }
}

static void a_static_is_tried_again() {
    for (int attempt = 0; attempt < 3; attempt++) {
        try {
            static Noisy once(attempt == 0 ? throw attempt : "a static");
        } catch (int) {
            std::puts("not yet");
        }
    }
}

static void report(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    std::printf("the child's status is %#x\n", status & ~0x80);
}

// The child unwinds frames that its parent made.
ALONE static void fork_and_throw(int depth) {
    Noisy local("a frame from before the fork");
    if (depth > 0) return fork_and_throw(depth - 1);
    if (pid_t child = fork()) return report(child);
    throw 7;
}

int main() {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::printf("%ld\n", registers_survive(1, 2, 3, 4, 5));
    nesting();
    Both<std::vector<int>> both;
    types(both);
    a_static_is_tried_again();
    try {
        fork_and_throw(2);
    } catch (int status) {
        _exit(status);
    }
    if (pid_t child = fork())
        report(child);
    else
        throw std::runtime_error("nobody catches this");
    std::puts("done");
}
