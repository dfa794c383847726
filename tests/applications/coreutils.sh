#!/bin/bash
# The everyday file and text tools.
set -euo pipefail

mkdir -p tree/a/b 'tree/with space'
seq 200000 >tree/numbers
printf 'caf\303\251\n' >'tree/with space/é'
ln tree/numbers tree/a/hard
ln -s ../numbers tree/a/soft
chmod 640 tree/numbers
truncate -s 5M tree/sparse
touch -d '2001-02-03 04:05:06.789' tree/numbers
touch -h -d '2002-01-01' tree/a/soft

cp -a tree copy
diff -r tree copy
test copy/numbers -ef copy/a/hard
stat -c '%n %F %a %h %s %y' copy/numbers copy/a/soft
mv copy moved
find moved -printf '%p %y %m %l\n' | sort
ls -R moved
test "$(realpath --relative-to=. moved/a/soft)" = moved/numbers

test "$(printf abc | sha256sum)" = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad  -"
shuf tree/numbers | sort -n -S 200K -T . --parallel=2 | cmp - tree/numbers
split -n 3 tree/numbers part.
cat part.* | base64 | base64 -d | cksum
tac tree/numbers | tail -n 2
tail -c 7 tree/numbers
cut -c 1 tree/numbers | sort | uniq -c
dd if=/dev/zero of=tree/numbers bs=1k seek=3 count=2 conv=notrunc status=none
od -A d -j 3070 -N 4 -t x1 tree/a/hard
test "$(head -c 1000 /dev/urandom | wc -c)" = 1000
seq 20 | xargs -P 4 -n 1 expr 2 '*' | sort -n | paste -sd ' '

install -D -m 750 tree/sparse installed/file
rmdir tree 2>&1 || test $? = 1
cat tree missing 2>&1 || test $? = 1
{ env echo full >/dev/full; } 2>&1 || test $? = 1
timeout 0.05 sleep 1000 || test $? = 124
id
uname -sm
date -u -d @1000000000
test "$(nproc)" -ge 1
df . >/dev/null
du -s --apparent-size tree/sparse
rm -r tree moved installed part.*
test -z "$(ls -A)"
echo "done"
