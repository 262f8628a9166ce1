"""Gives the browser a network of its own, with no route out.

Chromium drops its pending requests whenever an interface changes, and other tests start containers all the time.
"""

import contextlib
import ctypes
import queue
import socket
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
CLONE_NEWNET = 0x40000000
jobs: queue.Queue[Callable[[], None]] = queue.Queue()


def outside(work: Callable[[], T]) -> Future[T]:
    """Does the work on a new thread in the machine's network."""
    future: Future[T] = Future()

    def job() -> None:
        try:
            future.set_result(work())
        except (OSError, subprocess.SubprocessError) as error:
            future.set_exception(error)

    jobs.put(job)
    return future


def start_jobs() -> None:
    while True:
        threading.Thread(target=jobs.get(), daemon=True).start()


def copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def forward(port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port))

    def accept() -> None:
        while True:
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for pair in [(client, server), (server, client)]:
                threading.Thread(target=copy, args=pair, daemon=True).start()

    outside(accept)


def enter(ports: list[int]) -> None:
    """Moves the calling thread, and all that it starts, to a network in which only these ports lead to the machine's."""
    threading.Thread(target=start_jobs, daemon=True).start()
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for port in ports:
        forward(port)
