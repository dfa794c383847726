// Loads an enclave, calls it and serves its OCALLs, without trusting it. The calls are in the files of `cloister edl`.
#ifndef CLOISTER_H
#define CLOISTER_H

#include "cloister_interface.h"

#ifdef __cplusplus
extern "C" {
#endif

#define CLOISTER_OPTIONS_VERSION 1

enum cloister_platform { CLOISTER_SGX, CLOISTER_SGX_MODEL };
// CLOISTER_KEYS_OR_PROCESS is a protection key if one is free and the enclave is fit for it, and otherwise a process.
// CLOISTER_BEST is that on hardware, and a process on the model, where an enclave can get round its key.
enum cloister_confinement { CLOISTER_BEST, CLOISTER_UNCONFINED, CLOISTER_PROCESS, CLOISTER_KEYS, CLOISTER_KEYS_OR_PROCESS };

// Set `version` to CLOISTER_OPTIONS_VERSION. Zero in any other field gives its default.
struct cloister_options {
    uint32_t version;
    uint32_t platform;
    uint32_t confinement;
    // How many threads can be in a call at once: 4.
    uint32_t threads;
    // The size of each thread's parameter buffer: 1 MiB.
    size_t buffer_size;
    // The size of the enclave's range of addresses: 16 GiB.
    size_t enclave_size;
    // How long the enclave may take to start, and to return or make an OCALL: no limit.
    uint64_t time_limit_ms;
    // The program that holds an enclave in a process: cloister-capsule, on PATH.
    const char *program;
    // A file with its signer's SIGSTRUCT: none, so that it is signed for debugging.
    const char *signature;
};

typedef struct cloister_enclave cloister_enclave;

// Loads the enclave in a file. On failure, *enclave is NULL.
cloister_status cloister_load(const char *path, const struct cloister_interface *interface,
                              const struct cloister_options *options, cloister_enclave **enclave);

// Ends an enclave, in which no call may be in progress. It does nothing for NULL.
void cloister_unload(cloister_enclave *enclave);

// What confines an enclave, which is a key, a process or nothing.
enum cloister_confinement cloister_confinement_of(const cloister_enclave *enclave);

// The MRENCLAVE that a signer must vouch for, if the enclave in a file is to be loaded with this `enclave_size`.
cloister_status cloister_measure(const char *path, size_t enclave_size, uint8_t measurement[32]);

// Why this thread's latest failed load or call failed. The text lasts until the next failure.
const char *cloister_error(void);

// The name of the rule, if that failure was CLOISTER_BROKE_RULE, and otherwise "".
const char *cloister_broken_rule(void);

// For generated code.
cloister_status cloister_ecall(cloister_enclave *enclave, const struct cloister_interface *interface, size_t number,
                               void *frame, cloister_serve *serve);

#ifdef __cplusplus
}
#endif

#endif
