// Writes or reads a large file in order, and prints the mebibytes per second. A write ends with fsync.
//
// Usage: stream write|read FILE MEBIBYTES

#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

enum { PIECE = 1 << 20, WORDS = PIECE / sizeof(uint64_t) };

static uint64_t piece[WORDS] __attribute__((aligned(4096)));

static double now(void) {
    struct timespec time;
    MUST(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **words) {
    if (count != 4) errx(2, "usage: stream write|read FILE MEBIBYTES");
    int writes = !strcmp(words[1], "write");
    uint64_t pieces = strtoull(words[3], NULL, 10), noise = 1;
    // So that no layer below gains by compressing it.
    for (size_t i = 0; i < WORDS; i++) piece[i] = noise = noise * 6364136223846793005 + 1;

    double start = now();
    int file = open(words[2], writes ? O_CREAT | O_EXCL | O_WRONLY : O_RDONLY, 0600);
    MUST(file >= 0);
    for (uint64_t number = 0; number < pieces; number++) {
        if (writes) piece[0] = piece[WORDS - 1] = number;
        MUST((writes ? write(file, piece, PIECE) : read(file, piece, PIECE)) == PIECE);
        MUST(piece[0] == number && piece[WORDS - 1] == number);
    }
    MUST(!writes || fsync(file) == 0);
    MUST(close(file) == 0);
    printf("%f\n", pieces / (now() - start));
}
