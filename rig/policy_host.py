"""An HTTPS server for one domain's MTA-STS policy."""

import socketserver
import ssl
import threading
from contextlib import suppress
from typing import Self


def response(body: str, status: str = "200 OK", header: str = "Content-Type: text/plain") -> bytes:
    data = body.encode()
    return f"HTTP/1.1 {status}\r\n{header}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


class PolicyHost:
    """Gives `answer` to every request. With None it waits for the client to leave."""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext, answer: bytes | None) -> None:
        self.host, self.tls, self.answer = host, tls, answer
        self.connections = 0
        self.requests: list[str] = []
        outer = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                outer.connections += 1
                with suppress(OSError), outer.tls.wrap_socket(self.request, True) as stream:
                    outer.requests.append(stream.recv(65_536).decode())
                    if outer.answer is None:
                        stream.recv(1)
                    else:
                        stream.sendall(outer.answer)

        self._server = socketserver.ThreadingTCPServer((host, port), Handler)
        self._server.daemon_threads = True

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
