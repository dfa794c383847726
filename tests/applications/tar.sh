#!/bin/bash
# An archive goes through xz and back.
set -euo pipefail

mkdir -p tree/folder/empty
seq 100000 >tree/numbers
echo text >"tree/folder/$(printf 'long é %.0s' $(seq 20))"
ln tree/numbers tree/hard
ln -s folder/empty tree/soft
mkfifo tree/fifo
truncate -s 1M tree/zeros
chmod 604 tree/numbers
find tree -exec touch -h -d 2001-02-03 {} +

XZ_OPT='-1 -T2 --block-size=200KiB' tar --sort=name -cJf archive.tar.xz tree
xz -t archive.tar.xz
tar -tvf archive.tar.xz
mkdir out
tar -C out -xpf archive.tar.xz
tar -C out -df archive.tar.xz
describe() { (cd "$1" && find tree -printf '%p %y %m %l %T@\n' | sort); }
diff <(describe .) <(describe out)
test out/tree/hard -ef out/tree/numbers
xz -d archive.tar.xz
tar --sort=name -C out -cf - tree | cmp - archive.tar
sha256sum archive.tar
echo "done"
