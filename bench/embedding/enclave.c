// Calls that do nothing.
#include "calls_t.h"

void ecall(const void *bytes, size_t length) {
    (void)bytes;
    (void)length;
}

void make_ocalls(int count) {
    while (count-- > 0)
        if (ocall() != CLOISTER_OK) cloister_fail("an OCALL failed");
}
