"""An application's webhook endpoint, which answers from a script."""

import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from rig.waiting import wait_for


@dataclass(frozen=True)
class Answer:
    code: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    held: bool = False  # until the endpoint is released
    body: bytes = b""
    excess: bytes = b""  # sent after the end of the response


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    body: bytes
    at: float

    @property
    def event(self) -> Any:
        return json.loads(self.body)


class Endpoint:
    """Gives its answers in turn, and repeats the last."""

    def __init__(self, *answers: Answer, tls: ssl.SSLContext | None = None) -> None:
        self.answers = list(answers) or [Answer()]
        self.requests: list[Request] = []
        self.connections = 0
        self._released = threading.Event()
        self._lock = threading.Lock()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(self) -> None:
                with outer._lock:
                    outer.connections += 1
                with suppress(OSError):
                    super().handle()

            def do_POST(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers["content-length"]))
                self.wfile.write(outer._answer(Request(self.path, headers, body, time.monotonic())))

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/hook"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def release(self) -> None:
        self._released.set()

    def request(self, number: int) -> Request:
        """Wait for a request, counting from 1."""
        return wait_for(lambda: self.requests[number - 1 :], f"webhook request {number}")[0]

    def _answer(self, request: Request) -> bytes:
        with self._lock:
            answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
            self.requests.append(request)
        if answer.held:
            self._released.wait()
        fields = "".join(f"{name}: {value}\r\n" for name, value in answer.headers.items())
        head = f"HTTP/1.1 {answer.code} Scripted\r\n{fields}"
        head += f"Content-Length: {len(answer.body)}\r\n\r\n"
        return head.encode() + answer.body + answer.excess
