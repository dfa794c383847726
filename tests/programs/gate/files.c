// File transfers keep every register, though on a volume they run a cipher that uses the wide vectors.
// also: tmp
// not as a domain: its probe makes raw system calls
// not on arm64: it tests the gate for x86 system calls
#include "probe.h"

MOV_SITE(pread_site, SYS_pread64);
MOV_SITE(pwrite_site, SYS_pwrite64);
MOV_SITE(fsync_site, SYS_fsync);

// Long enough that a volume keeps little of it in its cache.
enum { PIECE = 1 << 20, PIECES = 12 };
static char buffer[PIECE];

static void call(struct site site, int fd, long offset, long result) {
    scramble();
    before.registers[RDI] = fd;
    before.registers[RSI] = (uintptr_t)buffer;
    before.registers[RDX] = PIECE;
    before.registers[R10] = offset;
    site.run();
    EXPECT_STR(damage(site), "nothing");
    REQUIRE((long)after.registers[RAX] == result);
}

CASE(writing_syncing_and_reading) {
    int fd = MUST(open("file", O_CREAT | O_RDWR, 0600));
    for (long piece = 0; piece < PIECES; piece++) call(pwrite_site, fd, piece * PIECE, PIECE);
    call(fsync_site, fd, 0, 0);
    for (long piece = PIECES - 1; piece >= 0; piece--) call(pread_site, fd, piece * PIECE, PIECE);
}
