"""Every case, by name."""

from functools import partial

from bench.neighbours import destinations, inputs, reads, strangers
from bench.neighbours.pressure import Case


def _newsletter(domains: int, zone: str, seconds: float) -> Case:
    return Case(partial(destinations.newsletter, domains, zone), seconds, own_mail=True)


CASES = {
    "slow-dns": _newsletter(20_000, "slow.example", 60),
    "silent-dns": _newsletter(3000, "silent.example", 15),  # longer than a look-up's timeout
    "fast-dns": _newsletter(5000, "fast.example", 30),
    "no-greeting": Case(destinations.no_greeting, 10),
    "no-reading": Case(destinations.no_reading, 10, message_bytes=300_000),
    "long-fields": Case(inputs.long_fields),
    "wide-json": Case(inputs.wide_json),
    "deep-json": Case(inputs.deep_json),
    "bare-lf": Case(inputs.bare_lf),
    "encoded-tags": Case(inputs.encoded_tags),
    "dot-lines": Case(inputs.dot_lines),
    "nested-read": Case(reads.nested_read),
    "csv-reads": Case(reads.csv_reads),
    "health-checks": Case(strangers.health_checks, descriptors=1024, reconnect=True),
    "idle-connections": Case(strangers.idle_connections, descriptors=1024, reconnect=True),
    "wrong-keys-http": Case(strangers.wrong_keys_http, reconnect=True),
    "wrong-keys-smtp": Case(strangers.wrong_keys_smtp, reconnect=True),
}
