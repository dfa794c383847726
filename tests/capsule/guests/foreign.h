// Types that kinds.edl only names.
#include <stdint.h>

#define PAIR 2
typedef int16_t length_t;
typedef uint32_t *cell_t;
typedef uint8_t digest_t[4];
// Rust has to spell the padding out.
typedef struct {
    uint8_t tag;
    uint32_t value;
} gapped_t;
