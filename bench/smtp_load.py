"""A cheap SMTP client that, unlike `smtp-source`, can give each message its own domain and size."""

import socket
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from bench import VoidRun, workload

_SESSIONS = 50
_REPLY_SECONDS = 120


class Submission(Protocol):
    @property
    def recipient(self) -> str: ...

    def composed(self) -> bytes:
        """With CRLF line ends, and no line that starts with a dot."""


def submit_all(port: int, messages: Sequence[Submission]) -> None:
    """Submit to a port on loopback, in order, with each envelope pipelined."""
    waiting = deque(messages)
    with ThreadPoolExecutor(_SESSIONS) as threads:
        try:
            for session in [threads.submit(_session, port, waiting) for _ in range(_SESSIONS)]:
                session.result()
        except OSError as error:
            raise VoidRun(f"a submission failed: {error}") from None
        finally:
            waiting.clear()  # so that the other sessions end too


def _session(port: int, waiting: deque[Submission]) -> None:
    with (
        socket.create_connection(("127.0.0.1", port), _REPLY_SECONDS) as server,
        server.makefile("rb") as replies,
    ):
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def exchange(flight: bytes, *codes: bytes) -> None:
            server.sendall(flight)
            for code in codes:
                while (line := replies.readline())[3:4] == b"-":
                    pass
                if not line.startswith(code):
                    raise VoidRun(f"a submission got {line!r} in place of {code.decode()}")

        exchange(b"", b"220")
        exchange(f"EHLO {workload.SENDER_DOMAIN}\r\n".encode(), b"250")
        while True:
            try:
                message = waiting.popleft()
            except IndexError:
                break
            envelope = f"MAIL FROM:<{workload.SENDER}>\r\nRCPT TO:<{message.recipient}>\r\nDATA\r\n"
            exchange(envelope.encode(), b"250", b"250", b"354")
            exchange(message.composed() + b".\r\n", b"250")
        exchange(b"QUIT\r\n", b"221")
