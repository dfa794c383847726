#!/usr/bin/python3
"""Threads, locks, queues and signals."""
import concurrent.futures
import hashlib
import os
import queue
import signal
import threading

count = 0
lock = threading.Lock()


def add(_):
    global count
    for _ in range(5000):
        with lock:
            count += 1
    # Hashing releases the interpreter's lock, so this runs in parallel.
    return hashlib.sha256(bytes(1 << 20)).hexdigest()


with concurrent.futures.ThreadPoolExecutor(8) as pool:
    digests = set(pool.map(add, range(16)))
assert count == 80000 and len(digests) == 1
print(*digests)

items = queue.Queue(maxsize=2)
producer = threading.Thread(target=lambda: [items.put(n) for n in range(1000)])
producer.start()
assert [items.get() for _ in range(1000)] == list(range(1000))
producer.join()
assert not threading.Event().wait(0.01)

try:
    threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
    while True:
        pass
except KeyboardInterrupt:
    print("interrupted")

threading.Thread(target=threading.Event().wait, daemon=True).start()
print("done")
