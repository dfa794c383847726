"""The guest's side of the network tests: `peer.py ROLE HOST PORT`. A failed call prints its error's name."""

import errno
import os
import resource
import select
import signal
import socket
import sys
import threading


def new(host, kind=socket.SOCK_STREAM):
    return socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)


def say(*words):
    print(*words, flush=True)


def serve(host, port):
    """Sends each client's bytes back, until its input ends. One client is a guest."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    door, clients, events = new(host), {}, select.epoll()
    events.register(door, select.EPOLLIN)
    events.register(sys.stdin, select.EPOLLIN)
    door.bind((host, port))
    door.listen(4096)

    def inside():
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"ready")
            say(client.recv(5).decode())

    threading.Thread(target=inside).start()
    while True:
        for fd, _ in events.poll():
            if fd == sys.stdin.fileno():
                return
            if fd == door.fileno():
                client = door.accept()[0]
                clients[client.fileno()] = client
                events.register(client, select.EPOLLIN)
            elif data := clients[fd].recv(65536):
                clients[fd].sendall(data)
            else:
                clients.pop(fd).close()


def call(host, port):
    """Prints what the server says. It joins an epoll set before it connects."""
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    client, events = socket.socket(family, kind | socket.SOCK_NONBLOCK), select.epoll()
    events.register(client, select.EPOLLIN | select.EPOLLET)
    events.poll(0)
    if (started := client.connect_ex(address)) != errno.EINPROGRESS:
        raise OSError(started, "")
    events.poll()
    say(client.recv(100).decode())


def ask(host, port):
    """Sends a datagram, and prints the answer."""
    client = new(host, socket.SOCK_DGRAM)
    client.connect((host, port))
    client.send(b"question")
    say(client.recv(100).decode())


def answer(host, port):
    """Takes a datagram. Sends one to the next port of its sender's address, and then answers it."""
    server = new(host, socket.SOCK_DGRAM)
    server.bind((host, port))
    say("ready")
    data, caller = server.recvfrom(100)
    server.sendto(b"unasked", (caller[0], caller[1] + 1))
    server.sendto(data.upper(), caller)


def rebind(host, port):
    """Closes a listener and takes its port again at once, while a process and then a thread waits for it."""
    events = select.epoll()

    def churn():
        for _ in range(200):
            with new(host) as door:
                door.bind((host, port))
                door.listen()
                events.register(door, select.EPOLLIN)
                select.select([], [], [], 0.001)

    if (child := os.fork()) == 0:
        events.poll()
    churn()
    os.kill(child, signal.SIGKILL)
    os.wait()
    threading.Thread(target=events.poll, daemon=True).start()
    churn()
    say("free")


def probe(host, port):
    """Fails, after doing what `getaddrinfo` does to sort addresses."""
    new(host, socket.SOCK_DGRAM).connect((host, port))
    say(*(name for _, name in socket.if_nameindex()))
    sys.exit(3)


try:
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
except socket.gaierror:
    say("no such name")
    sys.exit(1)
except OSError as error:
    say(errno.errorcode[error.errno])
    sys.exit(1)
