"""A server in a process of its own, so that it and the load generator do not delay each other."""

import multiprocessing
import resource
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from bench import VoidRun
from rig.waiting import TIMEOUT


class Child:
    """The parent's end of the pipe. Any thread may use it."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()
        self.greeting = self._receive()  # what the server sent once it was ready

    def ask(self, question: object = None) -> Any:
        with self._lock:
            self._pipe.send(question)
            return self._receive()

    def _receive(self) -> Any:
        with suppress(EOFError):
            if self._pipe.poll(TIMEOUT):
                return self._pipe.recv()
        raise VoidRun("one of the bench's own servers has stopped answering")


@contextmanager
def running(serve: Callable[..., None], *arguments: object) -> Iterator[Child]:
    """Run `serve(pipe, *arguments)`, which sends a greeting and then answers each question."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(serve, theirs, *arguments))
    with ours:
        with theirs:
            process.start()
        try:
            yield Child(ours)
        finally:
            process.kill()
            process.join()


def raise_open_file_limit() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _main(serve: Callable[..., None], *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when it ends
    raise_open_file_limit()
    with suppress(EOFError):  # the parent has gone
        serve(*arguments)
