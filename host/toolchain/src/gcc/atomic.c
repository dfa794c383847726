// The atomic operations that GCC leaves to a library: those on 16 bytes, and those on objects of any other size.
// Every one is sequentially consistent, so the arguments that ask for less are left out.

#include <fenv.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef unsigned __int128 wide;

// The compiler keeps these names for itself.
#define EXPORT(type, name, ...)                             \
    type name##_(__VA_ARGS__) __asm__("__atomic_" #name); \
    type name##_(__VA_ARGS__)

EXPORT(bool, compare_exchange_16, wide *object, wide *expected, wide desired) {
    wide guess = *expected;
    wide found = __sync_val_compare_and_swap(object, guess, desired);
    if (found != guess) *expected = found;
    return found == guess;
}

EXPORT(wide, load_16, wide *object) { return __sync_val_compare_and_swap(object, 0, 0); }

#define UPDATE(name, stored, returned)                           \
    EXPORT(wide, name##_16, wide *object, wide operand) {        \
        wide old = 0;                                            \
        while (!compare_exchange_16_(object, &old, stored)) {}   \
        return returned;                                         \
    }
#define ARITHMETIC(name, stored) UPDATE(fetch_##name, stored, old) UPDATE(name##_fetch, stored, stored)

UPDATE(store, operand, old)
UPDATE(exchange, operand, old)
ARITHMETIC(add, old + operand)
ARITHMETIC(sub, old - operand)
ARITHMETIC(and, old & operand)
ARITHMETIC(or, old | operand)
ARITHMETIC(xor, old ^ operand)
ARITHMETIC(nand, ~(old & operand))

// The compiler calls the rest only for sizes that are not those of an integer, so an object that is locked here is
// never also used without the lock.
#define LOCKS 64
static struct {
    _Alignas(64) bool held;
} locks[LOCKS];

static bool *lock(const void *object) {
    bool *held = &locks[(uintptr_t)object / 16 % LOCKS].held;
    while (__atomic_test_and_set(held, __ATOMIC_SEQ_CST)) sched_yield();
    return held;
}

static void unlock(bool *held) { __atomic_clear(held, __ATOMIC_SEQ_CST); }

EXPORT(void, load, size_t size, const void *object, void *value) {
    bool *held = lock(object);
    memcpy(value, object, size);
    unlock(held);
}

EXPORT(void, store, size_t size, void *object, const void *value) {
    bool *held = lock(object);
    memcpy(object, value, size);
    unlock(held);
}

// `value` and `old` may be one buffer.
EXPORT(void, exchange, size_t size, char *object, const char *value, char *old) {
    bool *held = lock(object);
    for (size_t i = 0; i < size; i++) {
        char byte = value[i];
        old[i] = object[i];
        object[i] = byte;
    }
    unlock(held);
}

EXPORT(bool, compare_exchange, size_t size, void *object, void *expected, const void *desired) {
    bool *held = lock(object);
    bool equal = memcmp(object, expected, size) == 0;
    if (equal)
        memcpy(object, desired, size);
    else
        memcpy(expected, object, size);
    unlock(held);
    return equal;
}

// A load of 16 bytes is a write, which does not count as free of locks.
EXPORT(bool, is_lock_free, size_t size, const void *object) {
    return (size == 1 || size == 2 || size == 4 || size == 8) && (uintptr_t)object % size == 0;
}

EXPORT(void, feraiseexcept, int exceptions) { feraiseexcept(exceptions); }
