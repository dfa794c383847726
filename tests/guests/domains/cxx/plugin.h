// What a shared library and its program both know.
#include <stdexcept>

struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Throws a Refusal, unless `callback` throws first.
extern "C" void enter(void (*callback)());
