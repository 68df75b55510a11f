"""Senders that retry and tails that resume, each keeping what it was told."""

import itertools
import smtplib
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any

import httpx

from bench.faults.site import DOMAINS, Site
from bench.faults.submission import submit
from rig.node import Account
from rig.tail import Tail

BATCH = 20
SENDERS = 6
_SMTP_EVERY = 5  # batches; odd, so that both accounts take their turn
_RETRY_SECONDS = 0.1


def message(account: Account, recipient: str) -> dict[str, str]:
    sender = f"orders@{account.name}.example.com"
    return {"from": sender, "to": recipient, "subject": "Your order", "text": "It has shipped."}


class Clients:
    """Every message has a recipient of its own, by which the audit knows it."""

    def __init__(self, site: Site, rate: float) -> None:
        self.acknowledged: dict[str, tuple[Account, str]] = {}
        self.seen: dict[Account, list[tuple[int, str]]] = {each: [] for each in site.accounts}
        self.tallies: Counter[str] = Counter()
        self.wrong_answers: list[str] = []
        self._site = site
        self._interval = BATCH / rate
        self._due = time.monotonic()
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._enough = threading.Event()
        self._over = threading.Event()
        self._threads = ThreadPoolExecutor(SENDERS + len(self.seen) + 1)
        self._senders: list[Future[None]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._threads as threads:
            self._senders = [threads.submit(self._send) for _ in range(SENDERS)]
            tails = [threads.submit(self._follow, account) for account in self.seen]
            try:
                yield
            finally:
                self._enough.set()
                self._over.set()
        for tail in tails:
            tail.result()

    def finish_sending(self, seconds: float) -> None:
        """Start no more batches, and wait until each one begun has its answer."""
        self._enough.set()
        for sender in self._senders:
            sender.result(seconds)

    def tally(self, what: str) -> None:
        with self._lock:
            self.tallies[what] += 1

    def _send(self) -> None:
        while True:
            with self._lock:  # an outage earns at most two seconds of catching up
                due = self._due = max(self._due + self._interval, time.monotonic() - 2)
                number = next(self._numbers)
            if self._enough.wait(due - time.monotonic()):
                return
            if number % _SMTP_EVERY == 1:
                self._submit(number)
            else:
                self._post(number)

    @contextmanager
    def probing(self) -> Iterator[None]:
        """Expect 503 of every node on entering, and have the batch accepted on leaving.

        The first send to meet an outage may be held for the database's return, and be committed
        then. So a probe repeats a request that gets no answer, as a client would.
        """
        number = next(self._numbers)
        account, _, batch = self._batch(number)
        requests = [("POST", "/v1/emails/batch", batch), ("GET", "/v1/messages", {})]
        for node, (method, path, request) in itertools.product(self._site.nodes, requests):
            self.tally("probes")
            answer: int | None = None
            for seconds in (0.5, 1, 5):
                with suppress(httpx.TransportError):
                    options = request | {"timeout": seconds}
                    answer = node.request(method, path, account.key, **options).status_code
                    break
            if answer != 503:
                self.wrong_answers.append(f"{method} {path} got {answer} without a database")
        yield
        self._senders.append(self._threads.submit(self._post, number))

    def _batch(self, number: int) -> tuple[Account, list[str], dict[str, Any]]:
        account = self._site.accounts[number % len(self._site.accounts)]
        serials = range(number * BATCH, (number + 1) * BATCH)
        recipients = [f"r{serial}@{DOMAINS[serial % len(DOMAINS)]}" for serial in serials]
        request: dict[str, Any] = {
            "json": {"messages": [message(account, recipient) for recipient in recipients]},
            "headers": {"Idempotency-Key": f"batch-{number}"},
            # Less than a freeze, so that a retry races the request that it repeats.
            "timeout": 2.5,
        }
        return account, recipients, request

    def _post(self, number: int) -> None:
        nodes = self._site.nodes
        account, recipients, request = self._batch(number)
        for turn in itertools.count(number):
            node = nodes[turn % len(nodes)]
            try:
                reply = node.request("POST", "/v1/emails/batch", account.key, **request)
            except httpx.TransportError:
                self.tally("no answer")
            else:
                if reply.status_code == 202 and not reply.json()["rejected"]:
                    break
                self.tally(str(reply.status_code))
                if reply.status_code != 503:
                    self.wrong_answers.append(f"a batch got {reply.status_code} {reply.text[:300]}")
            if self._over.wait(_RETRY_SECONDS):
                return
        for item in reply.json()["data"]:
            self.acknowledged[recipients[item["index"]]] = account, item["id"]
            self.tally(item["status"])

    def _submit(self, number: int) -> None:
        nodes = self._site.nodes
        account, recipients, _ = self._batch(number)
        for turn in itertools.count(number):
            waiting = [to for to in recipients if to not in self.acknowledged]
            try:
                for recipient, id in submit(nodes[turn % len(nodes)], account, waiting):
                    self.acknowledged[recipient] = account, id
                    self.tally("by SMTP")
                return
            except smtplib.SMTPResponseException as error:
                self.tally("SMTP retries")
                if error.smtp_code >= 500:
                    self.wrong_answers.append(f"a submission got {error}")
            except OSError:
                self.tally("SMTP retries")
            if self._over.wait(_RETRY_SECONDS):
                return

    def _follow(self, account: Account) -> None:
        seen = self.seen[account]
        for node in itertools.cycle(self._site.nodes):
            after = seen[-1][0] if seen else 0
            # ValueError is the JSON of a frame that was cut short.
            with (
                suppress(OSError, HTTPException, ValueError),
                Tail(node, account.key, last_event_id=after) as tail,
            ):
                if not tail.error:
                    self.tally("tails")
                elif tail.response.status != 503:
                    self.wrong_answers.append(f"a tail got {tail.response.status} {tail.error}")
                while not tail.error and not self._over.is_set() and (frame := tail.frame()):
                    if frame.event == "message":
                        seen.append((int(frame.data["seq"]), frame.data["id"]))
            if self._over.wait(_RETRY_SECONDS):
                return
