"""Starts a File Vault, raises the count of each of its semaphores behind its back, and says what came of it.

Usage: tamper.py COMMAND...

It touches only the vault that it has started itself.

It writes where glibc keeps a count. With the enclave nothing reads those bytes, so this shows only that the count is out
of reach. Whoever can write the vault's memory can still swap the handle there, or change its code: see "What remains
exposed" in docs/semaphores.md.
"""

from __future__ import annotations

import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

WORKSPACES = 5
ONE = struct.pack("I", 1)


@dataclass
class Semaphore:
    name: str
    process: int
    address: int


@dataclass
class Vault:
    socket: str
    semaphores: dict[str, Semaphore]


class Client:
    def __init__(self, vault: Vault, request: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(vault.socket)
        self.lines = self.socket.makefile()
        self.send(request)
        self.last = self.receive()

    def send(self, line: str) -> None:
        self.socket.sendall(f"{line}\n".encode())

    def receive(self) -> str:
        return self.lines.readline().rstrip("\n")

    def answer(self) -> str:
        while self.last.startswith(("waiting", "ready")):
            self.last = self.receive()
        return self.last


def untouched(semaphore: Semaphore) -> None:
    pass


def through_its_file(semaphore: Semaphore) -> None:
    """Writes the file in which glibc keeps the count. If there is none, it plants one for a moment."""
    path = Path("/dev/shm") / f"sem.{semaphore.name.lstrip('/')}"
    is_planted = not path.exists()
    with path.open("xb" if is_planted else "r+b") as file:
        file.write(ONE)
    if is_planted:
        path.unlink()


def through_memory(semaphore: Semaphore) -> None:
    """Writes the start of the vault's `sem_t`, as a hostile kernel could. The enclave's library leaves that unused."""
    with open(f"/proc/{semaphore.process}/mem", "r+b", buffering=0) as memory:
        memory.seek(semaphore.address)
        memory.write(ONE)


Tampering = Callable[[Semaphore], None]


def race_on_the_tree(vault: Vault, tamper: Tampering) -> str:
    first = Client(vault, "put first")
    tamper(vault.semaphores["tree"])
    second = Client(vault, "put second")
    second.send("two")
    if second.last == "ready":
        second.answer()
    first.send("one")
    stored = [first.answer(), second.answer()].count("stored")
    found = [Client(vault, f"get {name}").answer() for name in ("first", "second")]
    return f"{stored} files stored, {sum(got == wanted for got, wanted in zip(found, ('one', 'two')))} found again"


def too_many_threads(vault: Vault, tamper: Tampering) -> str:
    clients = [Client(vault, f"put {number}") for number in range(WORKSPACES)]
    tamper(vault.semaphores["service"])
    clients.append(Client(vault, "put extra"))
    for client in clients:
        if not client.last.startswith("error"):
            client.send("contents")
    answers = [client.answer() for client in clients]
    return f"{answers.count('stored')} clients served, {answers.count('error: no workspace is free')} let in with no workspace"


@contextmanager
def started(command: list[str]) -> Iterator[Vault]:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        # Leaving this block closes the vault's input, which stops it.
        with subprocess.Popen([*command, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            lines = [server.stdout.readline().split() for _ in range(2)]
            if not all(lines):
                sys.exit("the vault did not start")
            yield Vault(path, {what: Semaphore(name, int(pid), int(at, 16)) for what, name, pid, at in lines})


def main() -> None:
    for failure in race_on_the_tree, too_many_threads:
        for tamper in untouched, through_its_file, through_memory:
            with started(sys.argv[1:]) as vault:
                print(f"  {failure.__name__}, {tamper.__name__}: {failure(vault, tamper)}".replace("_", " "))


if __name__ == "__main__":
    main()
