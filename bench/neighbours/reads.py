"""Pressure from reading stored messages that are costly to open."""

import base64
import re
from contextlib import suppress

import httpx

from bench import VoidRun
from bench.neighbours.pressure import PATIENCE, Press, Run, at_once, evidence, submit
from bench.neighbours.site import draft, sender
from bench.report import Row

_RECIPIENT = "reader@reads.fast.example"
_DEPTH = 800
_READERS = 20
_LEAVE_SECONDS = 0.5


def nested_read(run: Run) -> Press:
    site = run.site
    lines = [f"From: {sender(site.a)}", "Subject: Nested", "MIME-Version: 1.0"]
    for level in range(_DEPTH):
        lines += [f'Content-Type: multipart/mixed; boundary="b{level}x"', "", f"--b{level}x"]
    lines += ["Content-Type: text/plain", "", *["12345678"] * run.scaled(300_000)]
    lines += [f"--b{level}x--" for level in reversed(range(_DEPTH))]
    reply = submit(site, "submission", _RECIPIENT, "\r\n".join(lines).encode())
    if not reply or not (queued := re.search(r"msg_[\w-]+", reply[1].decode())):
        raise VoidRun(f"the nested message was not accepted: {reply}")

    def read_or_leave() -> bool:
        path = f"/v1/messages/{queued[0]}"
        try:
            return site.node.request("GET", path, site.a.key, timeout=_LEAVE_SECONDS).is_success
        except httpx.TransportError as error:
            return isinstance(error, httpx.ReadTimeout)

    def press() -> list[Row]:
        reads = sum(read_or_leave() for _ in run.turns(_LEAVE_SECONDS))
        return [evidence("reads answered or left", reads, 1)]

    return press


def csv_reads(run: Run) -> Press:
    site = run.site
    content = b"1,widget,19.99\r\n" * run.scaled((10 << 20) // 16)
    file = {"filename": "a.csv", "content": base64.b64encode(content).decode()}
    message = draft(site.a, _RECIPIENT, attachments=[file])
    sent = site.node.request("POST", "/v1/emails", site.a.key, json=message).raise_for_status()
    path = f"/v1/messages/{sent.json()['id']}"
    stored = site.node.request("GET", path, site.a.key).raise_for_status().json()
    path += f"/attachments/{stored['content']['attachments'][0]['id']}"

    def download() -> int | None:
        with suppress(httpx.TransportError):
            reply = site.node.request("GET", path, site.a.key, timeout=PATIENCE)
            if not reply.is_success or reply.content == content:
                return reply.status_code
        return None

    def press() -> list[Row]:
        statuses = [each for _ in run.turns(0.5) for each in at_once(_READERS, download)]
        answered = sum(status in (200, 429, 503) for status in statuses)
        return [
            evidence("reads served or put off", answered, _READERS),
            evidence("files read whole", statuses.count(200), 1),
        ]

    return press
