// A shared library, built twice: once to be linked, and once to be opened.
#include "plugin.h"

#include <iostream>

namespace {
struct Noisy {
    const char *name;
    explicit Noisy(const char *name) : name(name) { std::cout << NAME " made " << name << '\n'; }
    ~Noisy() { std::cout << NAME " ended " << name << '\n'; }
};

Noisy global("a global");
thread_local int calls;
} // namespace

void enter(void (*callback)()) {
    Noisy local("a local");
    std::cout << "call " << ++calls << '\n';
    callback();
    throw Refusal("refused by " NAME);
}
