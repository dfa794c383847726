"""Fills a NumPy array in shared memory from a pool of processes, then has one more report through a queue."""

from __future__ import annotations

import multiprocessing
import sys
from multiprocessing.shared_memory import SharedMemory

import numpy
from numpy.typing import NDArray

SIZE = 200


def view(memory: SharedMemory) -> NDArray[numpy.float64]:
    return numpy.ndarray((SIZE, SIZE), numpy.float64, memory.buf)


def fill(name: str, row: int) -> None:
    memory = SharedMemory(name)
    view(memory)[row] = numpy.arange(SIZE) ** 2 % (row + 1)
    memory.close()


def report(name: str, queue: multiprocessing.Queue[float]) -> None:
    memory = SharedMemory(name)
    queue.put(float(numpy.trace(view(memory) @ view(memory))))
    memory.close()


def main() -> None:
    multiprocessing.set_start_method(sys.argv[1])
    memory = SharedMemory(create=True, size=SIZE * SIZE * 8)
    with multiprocessing.Pool(4) as pool:
        pool.starmap(fill, [(memory.name, row) for row in range(SIZE)])

    queue: multiprocessing.Queue[float] = multiprocessing.Queue()
    reporter = multiprocessing.Process(target=report, args=(memory.name, queue))
    reporter.start()
    print(f"{sys.argv[1]}: the sum is {view(memory).sum():.0f}, and the trace of the square {queue.get():.0f}")
    reporter.join()
    memory.close()
    memory.unlink()


if __name__ == "__main__":
    main()
