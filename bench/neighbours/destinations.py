"""Pressure from where A's mail goes: very many domains, and receivers that stall."""

import base64
import json
import random
import time
from collections import deque

from bench.neighbours.pressure import PATIENCE, Press, Run, at_once, evidence, post
from bench.neighbours.receivers import NO_GREETING, NO_READING
from bench.neighbours.site import draft
from bench.report import Row

_BATCH = 100
_CONNECTIONS = 4
_RETRY_SECONDS = 0.5


def newsletter(domains: int, zone: str, run: Run) -> Press:
    site, domains = run.site, run.scaled(domains)
    stream = {"slug": "news", "name": "News"}
    site.node.request("POST", "/v1/streams", site.a.key, json=stream).raise_for_status()
    batches = _batches(
        [draft(site.a, f"reader@d{number}.{zone}", stream="news") for number in range(domains)]
    )
    least_queries = min(domains, 100)  # a fair node may keep most of the domains waiting

    def press() -> list[Row]:
        began = time.monotonic()
        accepted = _post_all(run, batches)
        while site.receivers.reached("reader") < accepted:
            seconds = run.seconds if site.dns.queries(zone) >= least_queries else PATIENCE
            if time.monotonic() >= began + seconds or run.stopped.wait(0.2):
                break
        return [
            evidence("messages accepted", accepted, domains),
            evidence("DNS queries", site.dns.queries(zone), least_queries),
            Row("newsletter delivered meanwhile", site.receivers.reached("reader"), ""),
        ]

    return press


def no_greeting(run: Run) -> Press:
    site, messages, domains = run.site, run.scaled(2000), run.scaled(200)
    batches = _batches(
        [draft(site.a, f"r{n}@d{n % domains}.no-greeting.example") for n in range(messages)]
    )

    def press() -> list[Row]:
        accepted = _post_all(run, batches)
        run.stopped.wait(run.seconds)
        return [
            evidence("messages accepted", accepted, messages),
            evidence("sessions stalled", site.receivers.stalled(NO_GREETING), domains),
        ]

    return press


def no_reading(run: Run) -> Press:
    site = run.site
    content = base64.b64encode(random.randbytes(run.scaled(10 << 20))).decode()
    recipients = [f"r{number}@d{number % 5}.no-reading.example" for number in range(15)]
    file = {"filename": "film.bin", "content": content}
    body = json.dumps(draft(site.a, recipients, attachments=[file])).encode()

    def press() -> list[Row]:
        post(site, "/v1/emails", body)
        run.stopped.wait(run.seconds)
        sql = "select count(*) from queue where domain like '%.no-reading.example'"
        return [
            evidence("messages still queued", site.database.value(sql), len(recipients)),
            evidence("sessions stalled", site.receivers.stalled(NO_READING), 1),
        ]

    return press


def _batches(messages: list[dict[str, object]]) -> deque[bytes]:
    return deque(
        json.dumps({"messages": messages[start : start + _BATCH]}).encode()
        for start in range(0, len(messages), _BATCH)
    )


def _post_all(run: Run, batches: deque[bytes]) -> int:
    """How many messages were accepted. A batch that gets a 503 is tried again."""

    def post_some() -> int:
        accepted = 0
        while not run.stopped.is_set():
            try:
                body = batches.popleft()
            except IndexError:
                break
            for _ in run.turns(_RETRY_SECONDS):
                reply = post(run.site, "/v1/emails/batch", body)
                if reply is None or reply.status_code != 503:
                    break
            if reply is None or reply.status_code != 202:
                break
            accepted += len(reply.json()["data"]) - reply.json()["rejected"]
        return accepted

    return sum(at_once(_CONNECTIONS, post_some))
