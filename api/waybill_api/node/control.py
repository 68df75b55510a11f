"""The Unix sockets through which `waybill reload` reaches the servers that use a data directory."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ANSWER_SECONDS = 60


@contextmanager
def _control_directory(data_directory: Path) -> Iterator[Path]:
    """Give the directory a name that is short enough for a socket, by way of its descriptor."""
    descriptor = os.open(directory := data_directory / "control", os.O_RDONLY)
    try:
        alias = Path(f"/proc/self/fd/{descriptor}")
        yield alias if alias.exists() else directory
    finally:
        os.close(descriptor)


@contextmanager
def control_socket(data_directory: Path) -> Iterator[socket.socket]:
    """Listen for requests. A connection is the request, and only this user or root can make one."""
    (data_directory / "control").mkdir(mode=0o700, exist_ok=True)
    with _control_directory(data_directory) as directory, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path := directory / secrets.token_hex(4)))
        try:
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)


def ask_every_server(data_directory: Path) -> list[bytes]:
    """Return each server's answer, which is empty if it gave none in time. This blocks."""
    answers = []
    with suppress(FileNotFoundError), _control_directory(data_directory) as directory:
        for path in directory.iterdir():
            with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as answer:
                client.settimeout(ANSWER_SECONDS)
                try:
                    client.connect(str(path))
                    answers.append(answer.read())
                except (ConnectionRefusedError, FileNotFoundError):  # its server has gone
                    path.unlink(missing_ok=True)
                except (TimeoutError, ConnectionResetError):
                    answers.append(b"")
    return answers
