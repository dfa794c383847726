#!/usr/bin/python3
"""An event loop with timers, streams, children, threads and signals."""
import asyncio
import os
import signal
import socket
from asyncio.subprocess import PIPE


async def shout(text):
    child = await asyncio.create_subprocess_exec("tr", "a-z", "A-Z", stdin=PIPE, stdout=PIPE)
    output, _ = await child.communicate(text)
    assert child.returncode == 0
    return output


async def main():
    loop = asyncio.get_running_loop()
    start = loop.time()
    await asyncio.gather(*(asyncio.sleep(n / 1000) for n in range(21)))
    assert loop.time() - start >= 0.019

    try:
        await asyncio.wait_for(asyncio.Event().wait(), 0.01)
    except asyncio.TimeoutError:
        print("timed out")

    assert await asyncio.gather(shout(b"one"), shout(b"x" * 500000)) == [b"ONE", b"X" * 500000]
    assert await asyncio.to_thread(sum, range(100)) == 4950

    near, far = socket.socketpair()
    _, writer = await asyncio.open_connection(sock=near)
    reader, other_writer = await asyncio.open_connection(sock=far)
    data = os.urandom(1 << 20)
    writer.write(data)
    writer.close()
    assert await reader.read() == data
    other_writer.close()

    signalled = asyncio.Event()
    loop.add_signal_handler(signal.SIGUSR1, signalled.set)
    os.kill(os.getpid(), signal.SIGUSR1)
    await signalled.wait()


asyncio.run(main())
print("done")
