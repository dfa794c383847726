#include <stdlib.h>
#include <string.h>

#include "kinds_t.h"

double scalars(char a, unsigned long long b, float c, enum colour d, union number e) {
    return a + b + c + d + e.bytes[1];
}

void buffers(const int *from, int *to, length_t length, short grid[2][3]) {
    for (int index = 0; from && to && index < length; index++) to[index] += from[length - 1 - index];
    if (grid) grid[1][2] += grid[0][1];
}

size_t strings(char *text, const wchar_t *wide) {
    size_t length = 0;
    while (wide[length]) length++;
    text[0] = 'X';
    text[2] = 0;
    return length;
}

void aliases(cell_t cells, digest_t digest) {
    cells[1] += cells[0];
    memcpy(digest, "abcd", 4);
}

void leak(struct padded *ours, gapped_t *theirs) {
    memset(ours, 0x5e, sizeof *ours);
    memset(theirs, 0x5e, sizeof *theirs);
    ours->type = true;
}

void deep(struct sheet *sheet, int change) {
    for (struct row *row = sheet->rows; row < sheet->rows + sheet->length; row++)
        for (size_t index = 0; index < row->length; index++) row->cells[index] *= 2;
    sheet->rows[0].length += change;
}

// It goes through the heap.
uint64_t sum(const void *bytes, size_t length) {
    uint8_t *half = calloc(1, length / 2);
    if (!half) abort();
    memcpy(half, bytes, length / 2);
    uint8_t *whole = realloc(half, length);
    if (!whole) abort();
    memcpy(whole + length / 2, (const char *)bytes + length / 2, length - length / 2);
    uint64_t total = 0;
    while (length) total += whole[--length];
    free(whole);
    return total;
}

int descend(int depth) {
    int rest = 0, twice = 0;
    if (depth > 0 && bounce(&rest, depth, "down", &twice) != CLOISTER_OK) abort();
    return rest + twice / 2;
}

int fail_outside(void) {
    return set_errno(NULL) == CLOISTER_OK ? cloister_errno : -1;
}

int private_call(void) {
    return 7;
}

void crash(void) {
    __builtin_trap();
}
