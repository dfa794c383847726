// The runtime of an enclave in C. It also has these from libc: malloc, calloc, realloc, free, abort, memcpy, memmove,
// memset, memcmp and strlen.
#ifndef CLOISTER_ENCLAVE_H
#define CLOISTER_ENCLAVE_H

#include "cloister_interface.h"

#ifdef __cplusplus
extern "C" {
#endif

// The host's errno after this thread's latest OCALL that has `propagate_errno`.
#define cloister_errno (*cloister_errno_location())
int *cloister_errno_location(void);

// Fills a buffer from the processor's generator.
void cloister_random(void *buffer, size_t length);

// Copies machine code to new pages that can run and cannot be written, and gives its address, or NULL if there is no room.
// Under protection keys, the enclave is stopped if it runs a page that holds the bytes of WRPKRU.
void *cloister_add_code(const void *bytes, size_t length);

// Stops the enclave for good. The host reads the reason.
__attribute__((noreturn)) void cloister_fail(const char *reason);

// For generated code.
cloister_status cloister_ocall(size_t number, void *frame);
extern const struct cloister_interface cloister_enclave_interface;
cloister_serve cloister_enclave_serve;

#ifdef __cplusplus
}
#endif

#endif
