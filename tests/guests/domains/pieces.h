// Maps the pieces of pieces.s, from the file that $PIECES names.
#pragma once
#include "test.h"

enum piece { HIDING, SPIN, CALL_GATE, CALL_ON_STACK, REACH_UP, REACH_DOWN, FILL, GUARDS, SNAPSHOTS };

// At a place of the kernel's choice, if `place` is null.
static inline char *map_piece(enum piece piece, void *place) {
    int fd = MUST(open(getenv("PIECES") ?: "", O_RDONLY));
    char *code = MUST(mmap(place, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | (place ? MAP_FIXED : 0), fd, piece * PAGE));
    close(fd);
    return code;
}

#define CALL(piece, ...) call_code(map_piece(piece, NULL), (long[5]){__VA_ARGS__})

static inline long call_code(char *code, const long *with) {
    return ((long (*)(long, long, long, long, long))code)(with[0], with[1], with[2], with[3], with[4]);
}

#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)
