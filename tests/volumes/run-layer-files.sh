# shellcheck shell=bash
# What a program has open, locked, watched or mapped follows a lower file when it is copied up, as if nothing had happened.
mkdir -p tree/folder/inner tree/empty
for name in read locked mapped removed replaced linked folder/inner/file; do echo "old $name" > "tree/$name"; done
ln -s read tree/symlink && mkfifo tree/fifo && cp /bin/sleep /bin/true tree
noise 300000 > tree/sparse && truncate -s 1G tree/sparse && echo end >> tree/sparse
python3 -c 'import os; os.setxattr("tree/sparse", "user.kept", b"value")' 2> /dev/null || true
chmod 4751 tree/sparse && touch -h -d 2001-02-03 tree/sparse tree/symlink tree/folder tree/folder/inner
cat > program.py << 'END'
import errno, fcntl, hashlib, mmap, os, signal, subprocess, sys, threading
os.chdir(sys.argv[1])
def outcome(action, *arguments):
    try: return action(*arguments)
    except OSError as error: return errno.errorcode[error.errno]
def in_child(action):
    sys.stdout.flush()
    if not os.fork(): print(outcome(action), flush=True); os._exit(0)
    os.wait()
numbers = {entry.name: entry.inode() for entry in os.scandir()}

reader = os.open("read", os.O_RDONLY)
print(os.read(reader, 4))
with open("read", "r+") as file: file.write("new contents")
print(os.read(reader, 99), os.fstat(reader).st_size)

locked = open("locked")
fcntl.flock(locked, fcntl.LOCK_SH); fcntl.lockf(locked, fcntl.LOCK_SH)
for lock in fcntl.flock, fcntl.lockf: in_child(lambda: lock(open("locked", "a"), fcntl.LOCK_EX | fcntl.LOCK_NB))

early = open("mapped", "rb")
with open("mapped", "r+b") as file: shared = mmap.mmap(file.fileno(), 0)
in_child(lambda: shared.write(b"NEW"))
print(shared[:], early.read(), mmap.mmap(early.fileno(), 0, prot=mmap.PROT_READ)[:])

removed, replaced = os.open("removed", os.O_RDONLY), os.open("replaced", os.O_RDONLY)
os.unlink("removed"); os.link("linked", "link"); os.rename("link", "replaced")
with open(f"/proc/self/fd/{removed}", "a") as file: file.write("more")
print([(os.read(fd, 99), os.fstat(fd).st_nlink) for fd in (removed, replaced)], os.stat("linked").st_nlink)

# A refused O_TRUNC loses nothing, and a copy runs.
sleeper = subprocess.Popen(["./sleep", "100"])
print(outcome(open, "sleep", "w"), os.path.getsize("sleep") > 0)
os.chmod("sleep", 0o700); os.rename("true", "moved")
print(outcome(open, "sleep", "a"), subprocess.call(["./moved"]), subprocess.call(["./sleep", "0"]))
sleeper.send_signal(signal.SIGKILL); sleeper.wait()

os.rename("sparse", "holes"); os.rename("symlink", "pointer"); os.chmod("fifo", 0o600)
holes, status = os.open("holes", os.O_RDONLY), os.stat("holes")
print(hashlib.sha256(os.read(holes, 400000)).hexdigest(), os.pread(holes, 9, 1 << 30), status.st_blocks < 2000)
print(oct(status.st_mode), status.st_mtime, status.st_uid, [os.getxattr(holes, name) for name in os.listxattr(holes)])
print(os.readlink("pointer"), os.lstat("pointer").st_mtime)
threading.Thread(target=lambda: open("fifo", "w").write("piped")).start()
print(open("fifo").read())

inside = os.open("folder/inner", os.O_RDONLY)
os.chmod("folder/inner/file", 0o600)
print(os.stat("folder").st_mtime, os.stat(inside).st_mtime, outcome(os.rmdir, "folder"), outcome(os.rename, "empty", "folder"))
os.rename("folder", "empty")
print(os.listdir(inside), open("empty/inner/file").read(), sorted(os.listdir()))

# Threads that all copy one file up at once share one copy.
def append(number):
    with open("shared", "a") as file: file.write(f"{number}\n")
threads = [threading.Thread(target=append, args=(number,)) for number in range(8)]
for step in threading.Thread.start, threading.Thread.join: list(map(step, threads))
print(sorted(open("shared").read()[-16:].split()), os.path.getsize("shared"))

moved = {"holes": "sparse", "pointer": "symlink", "moved": "true", "empty": "folder", "replaced": "linked"}
print(all(os.lstat(name).st_ino == numbers[moved.get(name, name)] for name in os.listdir()))
END
head -c 3000000 /dev/zero > tree/shared
cp -a tree plain
summary() { (cd "$1" && find . -printf '%p %y %m %s %T@\n' | sort); }
before=$(summary tree)
expected=$(python3 program.py plain)
same "$(cloister run --layer vol --key-file key --ro tree:/srv/tree python3 program.py /srv/tree)" "$expected"
same "$(summary tree)" "$before"
same "$(cloister run --layer vol --key-file key --ro tree:/srv/tree sh -c 'cd /srv/tree; ls; cat mapped')" \
    "$(cd plain && ls && cat mapped)"
