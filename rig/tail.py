"""A client of the live tail, which reads only when it is asked to."""

import json
import socket
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPConnection
from time import monotonic
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

from rig.node import Node
from rig.sender import Json
from rig.waiting import TIMEOUT


@dataclass(frozen=True)
class Frame:
    """The fields of one server-sent event."""

    event: str | None = None
    data: Any = None
    id: str | None = None
    retry: str | None = None


class Tail:
    """One connection to `GET /v1/messages/tail`, open once the response's headers have come."""

    def __init__(
        self, node: Node, key: str, *, last_event_id: object = None, **parameters: object
    ) -> None:
        headers = {"Authorization": f"Bearer {key}", "Accept-Encoding": "gzip"}
        if last_event_id is not None:
            headers["Last-Event-ID"] = str(last_event_id)
        self._connection = HTTPConnection(urlsplit(node.url).netloc, timeout=TIMEOUT)
        self._connection.connect()
        # A fixed buffer, so that a reader that stops soon holds up the node's writes.
        self._connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
        query = urlencode(parameters, doseq=True)
        self._connection.request("GET", f"/v1/messages/tail?{query}", headers=headers)
        self.response = self._connection.getresponse()
        self.error: Json | None = None
        if self.response.status != 200:
            self.error = json.load(self.response)["error"]
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.response.close()
        self._connection.close()

    def frame(self) -> Frame | None:
        """The next frame, or None at the end of the stream."""
        fields: dict[str, Any] = {}
        while line := self.response.readline():
            name, _, value = line.decode().rstrip("\n").partition(": ")
            if name:
                fields[name] = json.loads(value) if name == "data" else value
            elif fields:
                return Frame(**fields)
        return None

    def until(self, last: Callable[[Frame], object]) -> list[Frame]:
        """The frames up to and including the first that `last` accepts."""
        frames: list[Frame] = []
        deadline = monotonic() + TIMEOUT  # heartbeats keep the socket's own from running out
        while monotonic() < deadline and (frame := self.frame()):
            frames.append(frame)
            if last(frame):
                return frames
        raise EOFError(f"the tail ended or stalled after {frames[-3:]}")

    def next(self, event: str) -> Json:
        """The data of the next event of this name."""
        data: Json = self.until(lambda frame: frame.event == event)[-1].data
        return data

    def through(self, seq: int) -> list[Json]:
        """The message events up to and including number `seq`."""
        frames = self.until(lambda frame: frame.id and int(frame.id) >= seq)
        return [frame.data for frame in frames if frame.event == "message"]
