"""What the receiver has seen, and whether that is the work that was asked for."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import dkim

from bench import VoidRun
from bench.internet.traffic import MAX_CONNECTIONS, MAX_MESSAGES_PER_CONNECTION, Traffic


@dataclass
class Tally:
    received: Counter[str] = field(default_factory=Counter)  # by recipient
    samples: list[bytes] = field(default_factory=list)
    in_plaintext: int = 0
    connections: int = 0
    handshakes: int = 0
    resumed: int = 0
    peak_connections: Counter[str] = field(default_factory=Counter)  # by domain
    most_on_a_connection: int = 0
    # Messages that were not the first of their connection, and their round trips. The key says
    # whether the server offered CHUNKING.
    reusing: Counter[bool] = field(default_factory=Counter)
    round_trips: Counter[bool] = field(default_factory=Counter)
    flights: int = 0
    seconds_late: float = 0  # of all flights together, beyond the delay that was meant

    def round_trips_a_message(self, *, chunking: bool) -> float | None:
        messages = self.reusing[chunking]
        return self.round_trips[chunking] / messages if messages else None

    def check_connections(self) -> None:
        for domain, peak in self.peak_connections.items():
            if peak > MAX_CONNECTIONS:
                raise VoidRun(f"{domain} had {peak} connections, and allows {MAX_CONNECTIONS}")

    def check(self, traffic: Traffic, published: Callable[[str], bytes | None]) -> None:
        """Raise VoidRun unless all mail came once, signed, and within the limits."""
        sent = Counter(message.recipient for message in traffic.messages)
        if self.received != sent:
            missing, extra = (sent - self.received).total(), (self.received - sent).total()
            raise VoidRun(f"{missing} messages did not arrive, and {extra} too many did")
        if traffic.tls and self.in_plaintext:
            raise VoidRun(f"{self.in_plaintext} messages came without TLS")
        if self.most_on_a_connection > MAX_MESSAGES_PER_CONNECTION:
            raise VoidRun(f"one connection carried {self.most_on_a_connection} messages")
        signed = sum(
            dkim.verify(sample, dnsfunc=lambda name, timeout: published(name.decode()), minkey=2048)
            for sample in self.samples
        )
        if not signed or signed < len(self.samples):
            raise VoidRun(
                f"{signed} of {len(self.samples)} sampled messages have a valid signature"
            )
