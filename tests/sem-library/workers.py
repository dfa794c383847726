"""Uses multiprocessing's locks, queues and barriers with each start method, and says if glibc's files were mapped."""

from __future__ import annotations

import multiprocessing
import sys
from pathlib import Path
from typing import Any

WORKERS = 3
ROUNDS = 100


def has_semaphore_files() -> bool:
    return "/dev/shm/sem." in Path("/proc/self/maps").read_text()


def work(lock: Any, barrier: Any, counter: Any, results: Any) -> None:
    barrier.wait()
    for _ in range(ROUNDS):
        with lock:
            counter.value += 1
    results.put(has_semaphore_files())


def main() -> None:
    seen = set()
    for method in "fork", "spawn", "forkserver":
        context: Any = multiprocessing.get_context(method)
        lock, counter, results = context.Lock(), context.RawValue("i"), context.Queue()
        arguments = (lock, context.Barrier(WORKERS), counter, results)
        workers = [context.Process(target=work, args=arguments) for _ in range(WORKERS)]
        for worker in workers:
            worker.start()
        seen |= {results.get() for _ in workers} | {has_semaphore_files()}
        for worker in workers:
            worker.join()
        with context.Pool(2) as pool:
            total = sum(pool.map(abs, range(-100, 0)))
        print(method, counter.value, total, lock.acquire(timeout=0.01), lock.acquire(timeout=0.01))
    print("files in /dev/shm:", *seen, file=sys.stderr)


if __name__ == "__main__":
    main()
