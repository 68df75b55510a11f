"""The faults. Each strikes, heals, and tells whether it was felt."""

import resource
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from random import Random

import httpx

from bench.faults.clients import Clients
from bench.faults.clock import CACHE_SECONDS
from bench.faults.site import DOMAINS, LEASE, Site
from rig.node import Node
from rig.receiver import HangUp, Session
from rig.waiting import wait_for

STAGES = ("greeting", "EHLO", "MAIL", "RCPT", "DATA", ".")
_JUMPS = (6 * 86_400, 3600, -3600)  # the first is past `delivery.max_age`
_FEW_DESCRIPTORS = 8  # fewer than an idle node has open

Fault = Callable[[Site, Clients, Random], bool]


def _victim(site: Site, random: Random) -> tuple[Node, bool]:
    """A node that is delivering, if any is."""
    busy = site.busy_nodes()
    return random.choice(busy or site.nodes), bool(busy)


def kill_node(site: Site, clients: Clients, random: Random) -> bool:
    node, busy = _victim(site, random)
    node.kill()
    node.start()
    return busy


def freeze_node(site: Site, clients: Clients, random: Random) -> bool:
    node, _ = _victim(site, random)
    losses = node.log.count("lease.lost")
    node.freeze()
    try:
        time.sleep(LEASE * random.uniform(1.5, 2.5))
    finally:
        node.thaw()
    return _within(1, lambda: node.log.count("lease.lost") > losses)


def kill_database(site: Site, clients: Clients, random: Random) -> bool:
    site.pair.primary.kill()
    with clients.probing():
        time.sleep(random.uniform(0, LEASE * 1.25))
        site.pair.primary.start()
    return True


def cut_connections(site: Site, clients: Clients, random: Random) -> bool:
    cut = 0
    for _ in range(3):
        cut += site.pair.cut_connections()
        time.sleep(random.uniform(0, 0.3))
    return cut > 0


def promote_standby(site: Site, clients: Clients, random: Random) -> bool:
    site.pair.add_standby()
    time.sleep(random.uniform(0.2, 1))
    site.pair.primary.kill()
    with clients.probing():
        site.pair.promote()
    return True


def fill_disk(site: Site, clients: Clients, random: Random) -> bool:
    refused = clients.tallies["503"]
    with site.pair.full_disk():
        felt = _within(3, lambda: clients.tallies["503"] > refused)
        time.sleep(random.uniform(0.5, 1.5))
    return felt


def split_network(site: Site, clients: Clients, random: Random) -> bool:
    assert site.firewall
    victims = site.nodes if random.random() < 1 / 3 else [_victim(site, random)[0]]
    addresses = [host for node in victims for host in site.pair.hosts(site.nodes.index(node))]
    with site.firewall.dropping(addresses):
        time.sleep(LEASE * random.uniform(1.5, 2.5))
        return site.firewall.dropped() > 0


def take_descriptors(site: Site, clients: Clients, random: Random) -> bool:
    node, _ = _victim(site, random)
    pid, end = node.process.pid, time.monotonic() + LEASE * random.uniform(1, 2)
    soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (_FEW_DESCRIPTORS, hard))
    try:
        for receiver in site.receivers:  # so that delivery needs new sockets
            receiver.hang_up()
        if random.random() < 1 / 2:  # and so that the database does
            site.pair.cut_connections()
        felt = _health(node) is None
        time.sleep(max(0, end - time.monotonic()))
    finally:
        if node.running:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (soft, hard))
    return felt


def jump_clock(site: Site, clients: Clients, random: Random) -> bool:
    assert site.clock
    jump = random.choice(_JUMPS)

    def clocks_are_off_by(seconds: int) -> bool:
        if not (reply := _health(site.nodes[0])):
            return False
        node = parsedate_to_datetime(reply.headers["date"])
        database = site.pair.database.value("select clock_timestamp()")
        return all(abs(now.timestamp() - time.time() - seconds) < 60 for now in (node, database))

    with site.clock.jumped(jump):
        felt = _within(3 * CACHE_SECONDS, partial(clocks_are_off_by, jump))
        time.sleep(LEASE * random.uniform(1, 2))
    _within(3 * CACHE_SECONDS, partial(clocks_are_off_by, 0))
    return felt


def _health(node: Node) -> httpx.Response | None:
    with suppress(httpx.TransportError):
        return node.request("GET", "/healthz", timeout=1)
    return None


def lose_dns(site: Site, clients: Clients, random: Random) -> bool:
    names = [*DOMAINS, *(f"mx1.{domain}" for domain in DOMAINS)]
    spoil = random.choice([site.dns.silence, site.dns.fail])
    for name in names:
        spoil(name)
    asked = len(site.dns.queries)
    time.sleep(random.uniform(1.5, 2.5))
    felt = any(name in names for name, _ in site.dns.queries[asked:])
    for name in names:
        site.dns.heal(name)
    return felt


def hang_up(stage: str, site: Site, clients: Clients, random: Random) -> bool:
    met: list[Session] = []

    def step(session: Session) -> HangUp:
        met.append(session)
        return HangUp()

    receivers = random.sample(site.receivers, 3)
    for receiver in receivers:
        receiver.script[stage] = step
        if stage in ("greeting", "EHLO"):  # which only a new connection reaches
            receiver.hang_up()
    felt = _within(2 * LEASE, lambda: bool(met))
    time.sleep(random.uniform(0, 0.3))
    for receiver in receivers:
        del receiver.script[stage]
    return felt


def restart_node(number: int, site: Site, clients: Clients, random: Random) -> bool:
    node = site.nodes[number]
    busy = _within(1, lambda: node in site.busy_nodes())
    site.restart(node)
    return busy


def _within(seconds: float, probe: Callable[[], bool]) -> bool:
    with suppress(TimeoutError):
        return wait_for(probe, "a fault to be felt", seconds)
    return False


FAULTS: dict[str, Fault] = {
    "node killed": kill_node,
    "node frozen": freeze_node,
    "database killed": kill_database,
    "connections cut": cut_connections,
    "standby promoted": promote_standby,
    "disk full": fill_disk,
    "network split": split_network,
    "no descriptors": take_descriptors,
    "clock jump": jump_clock,
    "DNS away": lose_dns,
    **{f"hang-up at {stage}": partial(hang_up, stage) for stage in STAGES},
}
RESTARTS: dict[str, Fault] = {f"node {n + 1} restarted": partial(restart_node, n) for n in range(3)}
_MORE_OFTEN = ["node killed"] * 3 + ["node frozen", "connections cut", "database killed"]


def plan(random: Random, count: int, skipped: Collection[str]) -> list[str]:
    """Shuffled rounds, the first of which has each kind once."""
    kinds = [name for name in FAULTS if name not in skipped]
    names = random.sample(kinds, len(kinds))
    while len(names) < count:
        names += random.sample(kinds + _MORE_OFTEN, len(kinds) + len(_MORE_OFTEN))
    return names[:count]
