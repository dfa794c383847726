# shellcheck shell=bash disable=SC2016 # The program's shell expands what is quoted.
# The program can neither read nor change a key, a volume's file or a root's file, and no key is left anywhere.
digits=$(cut -d : -f 2 key)
mkdir keys && cp key keys/copy && ln -s keys/copy link && cp key key-before
silent() { "$@" > seen; same "$(cat seen)" ''; }

# The current folder is shown by default, so a file that is not the key's is read.
same "$(run cat keys/copy)" "$(cat key)"
silent run --root-file root cat key vol root
silent cloister run --volume vol:/data --key-file link cat link keys/copy
silent cloister run --volume vol:/data --key-fd 7 cat key 7< ./key
silent run --ro .:/elsewhere --ro / cat /elsewhere/key /elsewhere/vol key
fails 125 'cannot keep key from the program' run --ro key:/key true
fails 125 'cannot keep vol from the program' run --rw vol true
fails 125 'could read again' cloister run --volume vol:/data --key-fd 0 true < key

attack='for file in "$@"; do echo x > $file; rm -f $file; mv $file moved; ln $file linked; chmod 0 $file; done; mv keys away'
cloister run --rw . --volume vol:/data --key-file keys/copy --root-file root sh -c "$attack; true" sh keys/copy vol root 2> said
cmp keys/copy key-before
volume ls --expect-root "$(cat root)"
test ! -e moved -a ! -e linked -a ! -e away
# No flag would allow it, so none is suggested.
fails 2 'Read-only file system' run sh -c 'echo x > key'
same "$(grep -c 'to allow it' said)" 0

# Nor is it in a trace, a log, a recording or the program's own view of itself.
run --trace --log-file log sh -c 'cat key /proc/self/environ /proc/self/cmdline > /data/file; cat /data/file' > seen
cloister init -o app.toml --volume vol:/data --key-file key cat key 2>> log
grep -q /data/file log
fails 1 '' eval "echo; grep -ai ${digits:0:16} log seen app.toml"

# The launcher keeps no copy, and the host lets no one dump the kernel. Its /proc files then belong to root.
inspect='
import os, sys
launcher, digits = sys.argv[1:]
if os.geteuid() == 0:
    memory, found = open(f"/proc/{launcher}/mem", "rb", 0), b""
    for line in open(f"/proc/{launcher}/maps"):
        start, end = (int(number, 16) for number in line.split()[0].split("-"))
        if line.split()[1].startswith("rw"):
            found += os.pread(memory.fileno(), end - start, start)
    assert b"--key-file" in found
    assert digits[:16].encode() not in found and bytes.fromhex(digits[:16]) not in found
else:
    kernel = open(f"/proc/{launcher}/task/{launcher}/children").read().split()[0]
    print("closed" if os.stat(f"/proc/{kernel}/mem").st_uid == 0 else "open", end="")'
hold --volume vol:/data --key-file key
with_volume=$(python3 -c "$inspect" $! "$digits")
exec 3>&- && wait $!
if [ $UID != 0 ]; then
    hold
    same "$(python3 -c "$inspect" $! "$digits") $with_volume" 'open closed'
    exec 3>&- && wait $!
fi
