// Throws exceptions out of shared libraries, and through them.
#include <dlfcn.h>

#include <iostream>

#include "plugin.h"

static void visit(decltype(enter) *entry) {
    try {
        entry([] {});
    } catch (const Refusal &refusal) {
        std::cout << refusal.what() << '\n';
    }
    try {
        entry([] { throw 7; });
    } catch (int number) {
        std::cout << number << " came through\n";
    }
}

int main() {
    visit(enter);
    void *library = dlopen("./libopened.so", RTLD_NOW);
    if (!library) throw Refusal(dlerror());
    visit(reinterpret_cast<decltype(enter) *>(dlsym(library, "enter")));
    std::cout << "done\n";
}
