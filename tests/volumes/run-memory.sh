# shellcheck shell=bash
# Mapped pages stay within half of the memory, even if each block was nearly empty when it was first touched.
cat > program.py << 'END'
import ctypes, mmap, os
SIZE, BLOCK = 64 << 20, 16 << 10
libc, file = ctypes.CDLL(None), os.open("/data/log", os.O_RDWR | os.O_CREAT)
libc.mmap.restype = ctypes.c_void_p
start = libc.mmap(None, SIZE, mmap.PROT_READ, mmap.MAP_SHARED, file, 0)
for offset in range(0, SIZE, BLOCK):
    os.write(file, b"a")
    assert ctypes.string_at(start + offset, 1) == b"a"
    os.write(file, b"b" * (BLOCK - 1))
resident = ctypes.create_string_buffer(SIZE // mmap.PAGESIZE)
assert libc.mincore(ctypes.c_void_p(start), SIZE, resident) == 0
print(sum(page & 1 for page in resident.raw) * mmap.PAGESIZE >> 20)
assert all(ctypes.string_at(start + offset, 2) == b"ab" for offset in range(0, SIZE, 64 * BLOCK))
END
mebibytes=$(run --memory 64M python3 program.py)
((mebibytes > 0 && mebibytes <= 33)) || same "$mebibytes" 'at most 33'
