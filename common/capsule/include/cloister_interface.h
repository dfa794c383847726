// What both sides of an embedded enclave share. Only the statuses are for programs: the rest is for `cloister edl`'s code.
#ifndef CLOISTER_INTERFACE_H
#define CLOISTER_INTERFACE_H

#include <stddef.h>
#include <stdint.h>

#define CLOISTER_INTERFACE_VERSION 1

typedef enum cloister_status {
    CLOISTER_OK = 0,
    // A size is negative, overflows or exceeds its buffer, a string has no end, or structures nest too deeply.
    CLOISTER_BAD_ARGUMENT = 1,
    // The arguments or results do not fit in the parameter buffer.
    CLOISTER_TOO_LARGE = 2,
    // The ECALL is private, or the OCALL in progress does not allow it.
    CLOISTER_NOT_ALLOWED = 3,
    CLOISTER_NO_MEMORY = 4,
    // The other side's message does not fit the interface.
    CLOISTER_MALFORMED = 5,
    // Only a host gets these three.
    CLOISTER_NOT_LOADED = 16,
    CLOISTER_BROKE_RULE = 17,
    CLOISTER_FAILED = 18,
} cloister_status;

enum { CLOISTER_CONSTANT, CLOISTER_UNSIGNED, CLOISTER_SIGNED };
enum { CLOISTER_VALUE, CLOISTER_BUFFER, CLOISTER_STRING, CLOISTER_MEMBER };
enum { CLOISTER_IN = 1, CLOISTER_OUT, CLOISTER_BOTH };
enum { CLOISTER_BYTES, CLOISTER_TRUTH, CLOISTER_RECORD };

struct cloister_span {
    void *start;
    size_t length;
};

struct cloister_amount {
    uint32_t source;
    size_t value, width;
};

struct cloister_field {
    uint32_t role, ways;
    size_t offset, element;
    struct cloister_amount size, count;
};

struct cloister_type {
    uint32_t kind;
    size_t size, alignment, first_field, fields;
    void (*clear_padding)(void *);
};

struct cloister_function {
    size_t frame;
    uint32_t is_public;
    size_t first_allowed, allowed;
};

struct cloister_table {
    const void *start;
    size_t length;
};

struct cloister_interface {
    uint32_t version;
    uint64_t fingerprint;
    struct cloister_table types, fields, ecalls, ocalls, allowed;
};

typedef void cloister_serve(size_t function, void *frame);

#endif
