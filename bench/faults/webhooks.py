"""A webhook endpoint that keeps only the ids of events, since a long run sends it very many."""

import json
import socketserver
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Webhook(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/hook"
        self._calls: Counter[str] = Counter()
        self._lock = threading.Lock()

    def record(self, event: str) -> None:
        with self._lock:
            self._calls[event] += 1

    def calls(self) -> Counter[str]:
        """How often each event has come, by id."""
        with self._lock:
            return self._calls.copy()


class _Handler(socketserver.StreamRequestHandler):
    server: Webhook

    def handle(self) -> None:
        with suppress(OSError, ValueError):  # the node died in the middle of a call
            while length := self._read_head():
                self.server.record(json.loads(self.rfile.read(length))["id"])
                self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    def _read_head(self) -> int:
        """The length of the body, or 0 at the end of the connection."""
        length = 0
        while line := self.rfile.readline().strip():
            name, _, value = line.partition(b":")
            if name.lower() == b"content-length":
                length = int(value)
        return length


@contextmanager
def running_webhook() -> Iterator[Webhook]:
    with Webhook() as webhook:
        threading.Thread(target=webhook.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield webhook
        finally:
            webhook.shutdown()
