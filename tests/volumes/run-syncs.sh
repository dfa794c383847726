# shellcheck shell=bash
# What a program was told is durable survives a kill, though the file is still open and mapped.
cat > program.py << 'END'
import ctypes, mmap, os, sys
os.chdir("/data")
how = sys.argv[1]
file, other = (os.open(name, os.O_RDWR | os.O_CREAT) for name in (how, "other"))
if how == "exchange":
    os.write(other, b"kept")
    HERE, EXCHANGE = -100, 2
    assert ctypes.CDLL(None).renameat2(HERE, b"exchange", HERE, b"other", EXCHANGE) == 0
    # This commits the exchange, and asks nothing for the file that now has the name.
    os.fsync(file)
else:
    os.ftruncate(file, 4)
    pages = mmap.mmap(file, 4)
    pages[:] = b"kept"
    pages.flush() if how == "msync" else os.fsync(os.open(".", os.O_RDONLY))
print("done", flush=True)
input()
END

# survives HOW OPTION...
survives() {
    hold "${@:2}" --key-file key
    echo "python3 program.py $1; exit" >&3 && read -r _ <&4
    kill -KILL $! && { wait $! || true; } 2> /dev/null
    same "$(cloister run "${@:2}" --key-file key cat "/data/$1")" kept
}
mkdir lower && cloister volume create layer --key-file key > /dev/null
for how in exchange msync; do survives $how --volume vol:/data; done
survives folder --layer layer --ro lower:/data
