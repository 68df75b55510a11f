"""Who gets mail, and how much. The same arguments always give the same traffic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from random import Random

from bench.internet.message import Message

# The limits of every destination, for every system.
MAX_CONNECTIONS = 5
MAX_MESSAGES_PER_CONNECTION = 100

_SEED = 1
_FIRST_ADDRESS = IPv4Address("127.1.0.1")
_PROVIDERS_SHARE = 0.6
_TAIL_DOMAINS = 4000
_LARGE_SHARE = 0.03
_USUAL_BYTES = 10_000


@dataclass(frozen=True)
class Domain:
    name: str
    address: str  # its own, or a sender could use one connection for many domains
    chunking: bool
    provider: bool = False


@dataclass(frozen=True)
class Traffic:
    domains: Sequence[Domain]
    messages: Sequence[Message]
    round_trip: float  # seconds, to every mail server and from the resolver to the name server
    tls: bool

    @property
    def providers(self) -> list[Domain]:
        return [domain for domain in self.domains if domain.provider]


_PROVIDERS = [
    Domain(f"provider{n}.example", str(_FIRST_ADDRESS + n), chunking=n != 1, provider=True)
    for n in range(3)
]


def _tail(count: int) -> list[Domain]:
    first = _FIRST_ADDRESS + len(_PROVIDERS)
    return [Domain(f"domain{n}.example", str(first + n), chunking=n % 2 == 1) for n in range(count)]


def _mixed_size(random: Random) -> int:
    if random.random() < _LARGE_SHARE:
        return int(100_000 * 10 ** random.random())
    while not 2000 <= (size := random.lognormvariate(math.log(12_000), 0.8)) <= 60_000:
        pass
    return int(size)


def realistic(count: int) -> Traffic:
    """Most mail goes to three providers. The tail's nth domain gets 1/n of what its first gets."""
    random, tail = Random(_SEED), _tail(_TAIL_DOMAINS)
    chosen = [_PROVIDERS[n % len(_PROVIDERS)] for n in range(round(count * _PROVIDERS_SHARE))]
    weights = [1 / rank for rank in range(1, len(tail) + 1)]
    chosen += random.choices(tail, weights, k=count - len(chosen))
    random.shuffle(chosen)
    messages = [Message(n, domain.name, _mixed_size(random)) for n, domain in enumerate(chosen)]
    return Traffic([*_PROVIDERS, *tail], messages, round_trip=0.04, tls=True)


def one_each(count: int) -> Traffic:
    domains = _tail(count)
    messages = [Message(n, domain.name, _USUAL_BYTES) for n, domain in enumerate(domains)]
    return Traffic(domains, messages, round_trip=0, tls=False)


def two_providers(count: int) -> Traffic:
    """`count` messages for a provider that offers CHUNKING, and as many for one that does not."""
    domains = _PROVIDERS[:2]
    messages = [Message(n, domains[n % 2].name, _USUAL_BYTES) for n in range(2 * count)]
    return Traffic(domains, messages, round_trip=0.04, tls=True)
