"""Compare what clients were told, what receivers, tails and webhooks got, and the ledger."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from bench.faults.clients import Clients
from bench.faults.site import TLS_DOMAINS, Site
from bench.report import Row, Target, progress
from rig.node import Account
from rig.waiting import TIMEOUT, wait_for
from waybill_storage.ids import show_id

_WAYBILLS_SAMPLED = 200


def audit(site: Site, clients: Clients, *, rolling: bool) -> list[Row]:
    told = clients.acknowledged
    copies = defaultdict(list)
    for receiver in site.receivers:
        for mail in receiver.mail:
            copies[mail.recipient].append(mail.data)
    got = dict(copies)
    sql = "select id, recipient, status from messages join statuses using (account, id)"
    ledger = {show_id("msg", id): (to, status) for id, to, status in site.pair.database.query(sql)}
    ids = {id for _, id in told.values()}

    repeated = [to for to in told if len(got.get(to, ())) > 1]
    sample = list(told)[:: max(1, len(told) // _WAYBILLS_SAMPLED)]
    waybills = {
        to: _read(site, told[to][0], f"/v1/messages/{told[to][1]}")
        for to in {*repeated, *sample}
        if told[to][1] in ledger
    }
    verdicts = [_read(site, account, "/v1/account/verify") for account in site.accounts]
    missing, disordered = _tail_faults(site, clients)
    uncalled, unknown = _webhook_faults(site)
    calls = [count for webhook in site.webhooks.values() for count in webhook.calls().values()]
    arrivals = [mail for receiver in site.receivers for mail in receiver.mail]

    breaches = {
        "Acknowledged, never received": [to for to in told if to not in got],
        "Acknowledged, not delivered in the ledger": [
            f"{to} {ledger.get(id)}"
            for to, (_, id) in told.items()
            if ledger.get(id) != (to, "delivered")
        ],
        "Left in the queue": [str(row) for row in site.pair.database.query("select * from queue")],
        "Stored or received, never acknowledged": [*ledger.keys() - ids, *got.keys() - told.keys()],
        "Duplicates without an unknown outcome": [
            to for to in repeated if len(got[to]) - 1 > _unknown_outcomes(waybills.get(to))
        ],
        "Duplicates whose bytes differ": [to for to in repeated if len(set(got[to])) > 1],
        "Events missing from a tail": missing,
        "Tail events repeated, out of order or not in the ledger": disordered,
        "Events that never reached their webhook": uncalled,
        "Webhook events not in the account's ledger": unknown,
        "Received without the TLS that was required": [
            mail.recipient
            for mail in arrivals
            if not mail.tls and mail.recipient.partition("@")[2] in TLS_DOMAINS
        ],
        "Chains that do not verify": [each["problem"] for each in verdicts if not each["intact"]],
        "Waybills read that are not intact": [
            f"{to} {each['recordProblem']}"
            for to, each in waybills.items()
            if not each["recordIntact"]
        ],
        "Wrong answers, where 503 or success was due": clients.wrong_answers,
        "Nodes that exited unasked or uncleanly": site.exits,
    }
    for name, cases in breaches.items():
        for case in cases[:5]:
            progress(f"{name}: {case}")
    none = Target("<=", 0)
    return [
        Row("Messages acknowledged", len(told), ""),
        Row("Acknowledged over SMTP", clients.tallies["by SMTP"], ""),
        Row("SMTP sessions refused or cut short", clients.tallies["SMTP retries"], ""),
        Row("Received over TLS", sum(mail.tls for mail in arrivals), ""),
        Row("Acknowledged as a repeat of a lost answer", clients.tallies["duplicate"], ""),
        Row("Batches answered 503", clients.tallies["503"], ""),
        Row("Batches without an answer", clients.tallies["no answer"], ""),
        Row("Probes while the database was away", clients.tallies["probes"], ""),
        Row("Tail connections", clients.tallies["tails"], ""),
        Row("Events seen by tails", sum(map(len, clients.seen.values())), ""),
        Row("Events seen by webhooks", len(calls), ""),
        Row("Events seen by webhooks more than once", sum(count > 1 for count in calls), ""),
        Row("Events verified", sum(int(each["checked"]) for each in verdicts), ""),
        Row("Messages received more than once", len(repeated), "", none if rolling else None),
        *(Row(name, len(cases), "", none) for name, cases in breaches.items()),
    ]


def _read(site: Site, account: Account, path: str) -> Any:
    def answer() -> Any:
        reply = site.nodes[0].request("GET", path, account.key, timeout=4 * TIMEOUT)
        return None if reply.status_code == 503 else reply.raise_for_status().json()

    return wait_for(answer, path)


def _unknown_outcomes(message: Any) -> int:
    events = message["waybill"] if message else []
    return sum(event["detail"].get("outcome") == "unknown" for event in events)


def _message_events(site: Site, account: Account) -> Iterator[tuple[int, str]]:
    sql = """
        select seq, id from events
        where account = (select number from accounts where name = $1) and message is not null
    """
    for seq, id in site.pair.database.query(sql, account.name):
        yield seq, show_id("evt", id)


def _tail_faults(site: Site, clients: Clients) -> tuple[list[str], list[str]]:
    missing, disordered = [], []
    for account, following in clients.seen.items():
        written = set(_message_events(site, account))
        _catch_up(following, max(written, default=(0, ""))[0])
        seen = list(following)
        wrong = [later for earlier, later in pairwise(seen) if later[0] <= earlier[0]]
        missing += [f"{account.name} {event}" for event in written - set(seen)]
        disordered += [f"{account.name} {event}" for event in [*wrong, *set(seen) - written]]
    return missing, disordered


def _webhook_faults(site: Site) -> tuple[list[str], list[str]]:
    uncalled, unknown = [], []
    for account, webhook in site.webhooks.items():
        _drain_outbox(site, account)
        called = webhook.calls().keys()
        written = {id for _, id in _message_events(site, account)}
        uncalled += [f"{account.name} {id}" for id in written - called]
        unknown += [f"{account.name} {id}" for id in called - written]
    return uncalled, unknown


def _drain_outbox(site: Site, account: Account) -> None:
    """Wait until no webhook is pending, for as long as new events reach the endpoint."""
    most, deadline = -1, 0.0
    while _read(site, account, "/v1/outbox/messages?status=pending&limit=1")["items"]:
        if (called := len(site.webhooks[account].calls())) > most:
            most, deadline = called, time.monotonic() + TIMEOUT
        elif time.monotonic() > deadline:
            return
        time.sleep(0.5)


def _catch_up(seen: list[tuple[int, str]], seq: int) -> None:
    with suppress(TimeoutError):  # what it has not seen by then is missing
        wait_for(lambda: seen and seen[-1][0] >= seq, "a tail to catch up")
