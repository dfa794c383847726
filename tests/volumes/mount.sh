# shellcheck shell=bash disable=SC2016 # `eval` expands the quoted conditions each time that they are tried.
# A mounted volume is an ordinary folder, and keeps what was synced when its server is killed.
mkdir mnt && trap 'fusermount3 -uz mnt 2> /dev/null || true' EXIT
start() {
    "$CLOISTER" volume mount vol --key-file key mnt "$@" > root 2> log &
    server=$!
    eventually eval 'grep -q mounted log || ! kill -0 $server'
    grep -q mounted log && rm log
}

mkdir -p tree/folder && noise 2000000 > tree/folder/large && ln tree/folder/large tree/hard && ln -s hard tree/soft
mkfifo tree/pipe && (cd tree/folder && seq 500 | xargs touch)
start
cp -a tree mnt/
same "$(describe mnt/tree)" "$(describe tree)"
fails 125 'in use by another process' volume ls
/usr/bin/python3 - <<'END'
import mmap, os
os.chdir("mnt")
with open("gone", "w+b", buffering=0) as file:
    os.unlink("gone")
    os.pwrite(file.fileno(), b"still here", 1 << 20)
    assert os.lseek(file.fileno(), 0, os.SEEK_DATA) == 1 << 20
    assert mmap.mmap(file.fileno(), 0)[1 << 20 :] == b"still here"
unnamed = os.open(".", os.O_TMPFILE | os.O_RDWR)
assert os.fstat(unnamed).st_nlink == 0
os.link(f"/proc/self/fd/{unnamed}", "named", src_dir_fd=unnamed, follow_symlinks=True)
os.setxattr("named", "user.note", b"kept")
assert (os.listxattr("named"), os.getxattr("named", "user.note")) == (["user.note"], b"kept")
END
# The root is the last one, even if a writer is busy to the end.
(cd mnt && while echo line >> named && sync named; do :; done) 2> /dev/null &
eventually test -s mnt/named
kill -TERM $server && wait $server
wait
same "$(ls mnt) $(volume ls --expect-root "$(cat root)")" $' named\ntree'

start
sqlite3 mnt/db 'pragma journal_mode = wal; create table rows (number)' > /dev/null
for round in 1 2 3 4 5; do
    seq -f "insert into rows values ($round%05g) returning number; select 'committed';" 50000 > statements
    stdbuf -oL sqlite3 -bail -cmd 'pragma synchronous = full' mnt/db < statements > acknowledged 2> /dev/null &
    eventually eval '[ "$(wc -l < acknowledged)" -gt 40 ]'
    kill -KILL $server && wait 2> /dev/null
    fusermount3 -u mnt && start
    rows=$(sqlite3 mnt/db "select count(*) from rows where number / 100000 = $round")
    [ "$rows" -ge "$(grep -c committed acknowledged)" ]
    same "$(sqlite3 mnt/db 'pragma integrity_check')" ok
    : > acknowledged
done
fusermount3 -u mnt && wait $server
fails 0 'no damage' volume check

# A signal that is ignored, as under `nohup`, does not unmount it.
cp root before && trap '' HUP && start --read-only
kill -HUP $server
fails 1 'Read-only file system' touch mnt/new
same "$(volume ls)" "$(ls mnt)"
fusermount3 -u mnt && wait $server
cmp root before
