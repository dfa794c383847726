# shellcheck shell=bash
# A full disk gives ENOSPC, and all that was accepted is kept. ../disk holds 32 MiB.
mv vol ../disk && ln -s ../disk/vol vol
noise 40000000 > large && noise 2000000 > medium
run sh -c 'cp medium /data && fallocate -l 5000000 /data/reserved'

# The writer says how much `write` took, and never syncs.
accepted=$(run --root-file root python3 -c '
import errno, os
source, copy, total = open("large", "rb").read(), os.open("/data/large", os.O_WRONLY | os.O_CREAT), 0
try:
    while total < len(source):
        total += os.write(copy, source[total : total + 100000])
except OSError as error:
    assert error.errno == errno.ENOSPC, error
    print(total)')
[ "$accepted" -gt 10000000 ]
volume get /large - --expect-root "$(cat root)" | cmp - <(head -c "$accepted" large)

# Something else takes the last of the disk. The volume still opens, reads, refuses and deletes.
fails 1 'No space left' cp large ../disk/filler
run cmp medium /data/medium
fails 1 'No space left' run cp large /data/again
# What has room already can still be written, though that is more than the volume keeps free.
run dd if=large of=/data/reserved bs=10000 count=500 conv=notrunc,fsync status=none
volume get /reserved - | cmp - <(head -c 5000000 large)
run sh -c 'rm /data/large /data/again && cp medium /data/second'
run sh -c 'cmp medium /data/medium && cmp medium /data/second'
fails 0 'no damage' volume check

# An enclave keeps the pages of a mapped host file, so the host can refuse them only later. That never passes for success.
truncate -s 4096 ../disk/sparse
# shellcheck disable=SC2016
store='open F, "+<", "/disk/sparse" and open R, "<", "large" or die;
    $page = syscall 9, 0, 4096, 3, 1, fileno F, 0; syscall 0, fileno R, $page, 4096; syscall 11, $page, 4096;'
enclave() { cloister run --platform sgx-model --rw ../disk:/disk perl -e "$store $1"; }
fails 1 'fsync: No space left' enclave 'syscall(74, fileno F) == 0 or print "fsync: $!" and exit 1'
fails 125 'cannot save what was stored' enclave ''
