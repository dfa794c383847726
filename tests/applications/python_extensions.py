#!/usr/bin/python3
"""Modules written in C, and the libraries that they load."""
import bz2
import ctypes
import decimal
import lzma
import mmap
import os
import sqlite3
import ssl
import subprocess
import zlib

data = b"some text " * 10000
for module in bz2, lzma, zlib:
    assert module.decompress(module.compress(data)) == data
print(decimal.Decimal(2).sqrt())
assert ssl.RAND_bytes(16) != ssl.RAND_bytes(16)

with sqlite3.connect("database") as database:
    database.execute("create table t(n)")
    database.executemany("insert into t values (?)", ((n,) for n in range(100)))
assert sqlite3.connect("database").execute("select sum(n) from t").fetchone() == (4950,)

with open("mapped", "w+b") as file:
    file.truncate(10000)
    with mmap.mmap(file.fileno(), 0) as mapping:
        mapping[9995:] = b"hello"
        mapping.resize(20000)
    assert file.read()[9995:10001] == b"hello\0"

libc = ctypes.CDLL("libc.so.6")
assert libc.getpid() == os.getpid()
# A callback runs code that libffi makes at run time.
numbers = (ctypes.c_int * 3)(3, 1, 2)
pointer = ctypes.POINTER(ctypes.c_int)
libc.qsort(numbers, 3, 4, ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(lambda a, b: a[0] - b[0]))
assert list(numbers) == [1, 2, 3]

source = b'long own_id(void) { long id; asm("mov $39, %%eax; syscall" : "=a"(id) : : "rcx", "r11"); return id; }'
subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-o", "library.so", "-"], input=source, check=True)
assert ctypes.CDLL("./library.so").own_id() == os.getpid()
print("done")
