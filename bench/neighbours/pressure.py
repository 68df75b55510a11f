"""What a case is, and the blocking clients with which the cases apply their pressure."""

import smtplib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

import httpx

from bench.neighbours.site import Site, sender
from bench.report import Row, Target

T = TypeVar("T")

PATIENCE = 60  # for one answer; longer than a lease


@dataclass(frozen=True)
class Run:
    site: Site
    scale: float
    seconds: float  # after this, a case starts nothing new
    stopped: threading.Event = field(default_factory=threading.Event)

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def turns(self, pause: float) -> Iterator[None]:
        """At least one turn, and more until the time is up, at most one every `pause` seconds."""
        end = time.monotonic() + self.seconds
        while True:
            following = time.monotonic() + pause
            yield
            if self.stopped.wait(max(0, following - time.monotonic())) or time.monotonic() >= end:
                return


# Applies the pressure, in a thread, and returns the evidence when the pressure ends.
Press = Callable[[], list[Row]]


@dataclass(frozen=True)
class Case:
    prepare: Callable[[Run], Press]  # runs before the timing starts
    seconds: float = 5
    descriptors: int | None = None  # the node's limit
    reconnect: bool = False  # the timed mail opens a connection for each message
    message_bytes: int = 1000  # of the timed mail
    own_mail: bool = False  # also time A's transactional mail


def evidence(what: str, count: int, least: int) -> Row:
    return Row(f"pressure, {what}", count, "", Target(">=", least))


def at_once(clients: int, act: Callable[[], T]) -> list[T]:
    with ThreadPoolExecutor(clients) as threads:
        return [each.result() for each in [threads.submit(act) for _ in range(clients)]]


def post(site: Site, path: str, body: bytes) -> httpx.Response | None:
    """Post JSON as A. None if there was no answer."""
    options = {"headers": {"Content-Type": "application/json"}, "timeout": PATIENCE}
    try:
        return site.node.request("POST", path, site.a.key, content=body, **options)
    except httpx.TransportError:
        return None


def submit(site: Site, listener: str, recipient: str, data: bytes) -> tuple[int, bytes] | None:
    """Send `data` as it is, with A's login for submission. None unless the data was answered."""
    try:
        with closing(site.node.smtp(listener)) as client:
            client.sock.settimeout(PATIENCE)
            client.ehlo()
            if listener == "submission":
                client.login("a", site.a.key)
            client.mail(sender(site.a))
            client.rcpt(recipient)
            if client.docmd("DATA")[0] != 354:
                return None
            client.send(data)
            client.send(b"\r\n.\r\n")
            return client.getreply()
    except (OSError, smtplib.SMTPException):
        return None
