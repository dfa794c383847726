// std::call_once must let another caller try after an exception. musl's pthread_once would leave them all waiting.

#ifndef _CLOISTER_GTHR_DEFAULT_H
#define _CLOISTER_GTHR_DEFAULT_H

#include_next <bits/gthr-default.h>

namespace __cloister {
enum { __fresh, __running, __done };
enum { __futex = 202, __wait = 128, __wake = 129 };

// Under its own name, it would clash with what programs declare.
long __syscall(long, ...) __asm__("syscall");

struct __attempt {
    int *__once, __result;
    ~__attempt() {
        __atomic_store_n(__once, __result, __ATOMIC_RELEASE);
        __syscall(__futex, __once, __wake, __INT_MAX__);
    }
};

inline int __call_once(int *__once, void (*__function)()) {
    while (__atomic_load_n(__once, __ATOMIC_ACQUIRE) != __done) {
        if (__sync_bool_compare_and_swap(__once, __fresh, __running)) {
            __attempt __this = {__once, __fresh};
            __function();
            __this.__result = __done;
        } else {
            __syscall(__futex, __once, __wait, __running, 0L);
        }
    }
    return 0;
}
} // namespace __cloister

#define __gthread_once ::__cloister::__call_once

#endif
