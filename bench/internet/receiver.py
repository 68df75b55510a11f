"""The mail servers of every domain, on one thread of a process of their own.

Distance is imitated: whatever a server sends, TLS handshakes included, leaves one round trip
after the bytes that caused it arrived. It uses epoll directly, since it shares its cores with the
system that is measured.
"""

import heapq
import itertools
import os
import select
import socket
import ssl
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from bench import VoidRun, child
from bench.internet.dialogue import Dialogue
from bench.internet.tally import Tally
from bench.internet.traffic import Domain, Traffic
from rig import certificates

_READ_BYTES = 1 << 16
_SAMPLE_SIZE = 20
_STALL_SECONDS = 30


class Receiver:
    def __init__(self, server: child.Child) -> None:
        self._server = server
        self.port, self.pid = server.greeting

    def await_count(self, expected: int) -> float:
        """Gives the `time.monotonic()` of the last receipt."""
        seen, progress_at = 0, time.monotonic()
        while True:
            count, received_at = self._server.ask("progress")
            if count >= expected:
                return float(received_at)
            if count > seen:
                seen, progress_at = count, time.monotonic()
            elif time.monotonic() - progress_at > _STALL_SECONDS:
                raise VoidRun(f"delivery stalled at {count} of {expected} messages")
            time.sleep(0.05)

    def tally(self) -> Tally:
        tally: Tally = self._server.ask("tally")
        return tally


@contextmanager
def running(traffic: Traffic) -> Iterator[Receiver]:
    with child.running(_serve, traffic) as server:
        yield Receiver(server)


def _serve(pipe: Connection, traffic: Traffic) -> None:
    with suppress(PermissionError):
        os.nice(-10)  # a real server does not wait for the sender's cores
    with socket.socket() as listener:
        # Every address of the loopback interface, and no other interface.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.bind(("", 0))
        listener.listen(4096)
        server = _Server(traffic)
        pipe.send((listener.getsockname()[1], os.getpid()))
        server.run(listener, pipe)


class _Server:
    def __init__(self, traffic: Traffic) -> None:
        self.tally = Tally()
        self.round_trip = traffic.round_trip
        self.tls = certificates.issue("mx.example").served() if traffic.tls else None
        self.open: Counter[str] = Counter()  # connections, by domain
        self._domains = {domain.address: domain for domain in traffic.domains}
        step = max(1, len(traffic.messages) // _SAMPLE_SIZE)
        largest = max(traffic.messages, key=lambda message: message.size)
        self._sampled = {message.recipient for message in (*traffic.messages[::step], largest)}
        self._count, self._received_at = 0, 0.0
        self._poll = select.epoll()
        self._sessions: dict[int, _Session] = {}
        self._flights: list[tuple[float, int, _Session, bytes, int]] = []  # a heap, by when due
        self._order = itertools.count()

    def run(self, listener: socket.socket, pipe: Connection) -> None:
        for source in (listener, pipe):
            self._poll.register(source, select.EPOLLIN)
        while True:
            wait = max(0, self._flights[0][0] - time.monotonic()) if self._flights else None
            for descriptor, _ in self._poll.poll(wait):
                if session := self._sessions.get(descriptor):
                    session.read()
                elif descriptor == listener.fileno():
                    self._accept(listener)
                elif pipe.recv() == "tally":
                    pipe.send(self.tally)
                else:
                    pipe.send((self._count, self._received_at))
            while self._flights and self._flights[0][0] <= (now := time.monotonic()):
                due, _, session, data, trip = heapq.heappop(self._flights)
                self.tally.flights += 1
                self.tally.seconds_late += now - due
                session.write(data, trip)

    def _accept(self, listener: socket.socket) -> None:
        client, _ = listener.accept()
        if (domain := self._domains.get(client.getsockname()[0])) is None:
            client.close()
            return
        client.setblocking(False)
        self._sessions[client.fileno()] = _Session(self, client, domain)
        self._poll.register(client, select.EPOLLIN)
        self.tally.connections += 1

    def send_at(self, due: float, session: "_Session", data: bytes, trip: int) -> None:
        heapq.heappush(self._flights, (due, next(self._order), session, data, trip))

    def record(self, recipient: str, content: bytes) -> None:
        self._count, self._received_at = self._count + 1, time.monotonic()
        self.tally.received[recipient] += 1
        if recipient in self._sampled:
            self.tally.samples.append(content)

    def forget(self, client: socket.socket) -> None:
        del self._sessions[client.fileno()]
        client.close()  # which also takes it out of the poll


class _Session:
    """One connection.

    Its round trips are numbered. Bytes that arrive after the replies of trip n have left belong to
    trip n + 1, however many writes the client makes of them.
    """

    def __init__(self, server: _Server, client: socket.socket, domain: Domain) -> None:
        self._server, self._client, self._domain = server, client, domain
        self._dialogue = Dialogue(
            self._deliver, chunking=domain.chunking, starttls=bool(server.tls)
        )
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._secure = self._counted = self._closed = False
        self._answered = 0  # the latest trip whose replies have left
        self._messages = self._last_message_trip = 0
        self._unsent = 0  # flights
        # A client waits one round trip for TCP's handshake, and a second for the greeting.
        self._send_at(time.monotonic() + 2 * server.round_trip, b"220 mx.example ESMTP\r\n")

    def read(self) -> None:
        due = time.monotonic() + self._server.round_trip
        try:
            if not (data := self._client.recv(_READ_BYTES)):
                self._close()
            elif flight := self._answer(data):
                self._send_at(due, flight)
            else:  # A delayed ACK would add a wait of its own for a client that uses Nagle's rule.
                self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        except OSError:  # which includes a failure of TLS
            self._close()
        if self._dialogue.ended:
            self._count_as_open(False)

    def write(self, flight: bytes, trip: int) -> None:
        if self._closed:
            return
        if not self._answered:
            self._count_as_open(True)
        self._answered, self._unsent = trip, self._unsent - 1
        try:
            self._client.sendall(flight)  # replies are far smaller than the socket's buffer
        except OSError:
            self._close()
        if self._dialogue.ended and not self._unsent:
            self._close()

    def _send_at(self, due: float, flight: bytes) -> None:
        self._unsent += 1
        self._server.send_at(due, self, flight, self._answered + 1)

    def _answer(self, data: bytes) -> bytes:
        if self._tls:
            self._incoming.write(data)
            if replies := self._dialogue.receive(self._decrypt(self._tls)):
                self._tls.write(replies)
            return self._outgoing.read()
        replies = self._dialogue.receive(data)
        if self._dialogue.wants_tls and (context := self._server.tls):
            self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        return replies

    def _decrypt(self, tls: ssl.SSLObject) -> bytes:
        records = []
        with suppress(ssl.SSLWantReadError):
            if not self._secure:
                tls.do_handshake()
                self._secure = True
                self._server.tally.handshakes += 1
                self._server.tally.resumed += bool(tls.session_reused)
            while record := tls.read(_READ_BYTES):
                records.append(record)
        return b"".join(records)

    def _deliver(self, recipient: str, content: bytes) -> None:
        tally, trip = self._server.tally, self._answered + 1
        self._server.record(recipient, content)
        if self._messages:
            tally.reusing[self._domain.chunking] += 1
            tally.round_trips[self._domain.chunking] += trip - self._last_message_trip
        self._messages, self._last_message_trip = self._messages + 1, trip
        tally.most_on_a_connection = max(tally.most_on_a_connection, self._messages)
        tally.in_plaintext += not self._secure

    def _count_as_open(self, counted: bool) -> None:
        """A connection counts against the limit from its greeting until QUIT or a hang-up."""
        name, peaks = self._domain.name, self._server.tally.peak_connections
        self._server.open[name] += counted - self._counted
        self._counted = counted
        peaks[name] = max(peaks[name], self._server.open[name])

    def _close(self) -> None:
        if not self._closed:
            self._closed = True
            self._count_as_open(False)
            self._server.forget(self._client)
