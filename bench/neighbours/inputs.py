"""Pressure from input that is within the limits and costly to parse. It is sent repeatedly."""

import json

from bench.neighbours.pressure import Press, Run, evidence, post, submit
from bench.neighbours.site import FEEDBACK_ADDRESS, draft, sender
from bench.report import Row

_LARGE = 24_000_000
_PAUSE = 0.25
_RECIPIENT = "reader@inputs.fast.example"
_JUDGED = (202, 400, 413, 422)  # any other status was given without a look at the body


def long_fields(run: Run) -> Press:
    domain = ".".join(["bücher" * 8] * 3)
    message = draft(
        run.site.a,
        _RECIPIENT,
        listUnsubscribe="a" + " " * 7998 + "b",
        replyTo=[f"r@{domain}.d{number}.example" for number in range(500)],
    )
    batch = {"messages": [message] * run.scaled(100)}
    return _posting(run, "/v1/emails/batch", json.dumps(batch, ensure_ascii=False).encode())


def wide_json(run: Run) -> Press:
    body = b'{"messages":[' + b"0," * run.scaled(_LARGE // 2) + b"0]}"
    return _posting(run, "/v1/emails/batch", body)


def deep_json(run: Run) -> Press:
    leaves = b"0," * run.scaled(1_000_000) + rb'"\u0000"'
    start = json.dumps(draft(run.site.a, _RECIPIENT)).encode().removesuffix(b"}")
    body = start + b',"variables":{"a":' + b"[" * 800 + leaves + b"]" * 800 + b"}}"
    return _posting(run, "/v1/emails", body)


def bare_lf(run: Run) -> Press:
    data = _header(run) + b"\r\n" + b"\n" * run.scaled(_LARGE)
    return _submitting(run, "submission", _RECIPIENT, data)


def encoded_tags(run: Run) -> Press:
    words = b" =?utf-8?q?a?=" * run.scaled(120_000 // 14)
    data = _header(run) + b"X-Waybill-Tags:" + words + b"\r\n\r\nHello."
    return _submitting(run, "submission", _RECIPIENT, data)


def dot_lines(run: Run) -> Press:
    data = _header(run) + b"\r\n" + b"..\r\n" * run.scaled(_LARGE // 4)
    return _submitting(run, "inbound", FEEDBACK_ADDRESS, data)


def _header(run: Run) -> bytes:
    return f"From: {sender(run.site.a)}\r\nTo: {_RECIPIENT}\r\nSubject: Hello\r\n".encode()


def _posting(run: Run, path: str, body: bytes) -> Press:
    def press() -> list[Row]:
        replies = [post(run.site, path, body) for _ in run.turns(_PAUSE)]
        judged = sum(reply is not None and reply.status_code in _JUDGED for reply in replies)
        return [evidence("bodies judged", judged, 1)]

    return press


def _submitting(run: Run, listener: str, recipient: str, data: bytes) -> Press:
    def press() -> list[Row]:
        replies = [submit(run.site, listener, recipient, data) for _ in run.turns(_PAUSE)]
        judged = sum(reply is not None and reply[0] // 100 in (2, 5) for reply in replies)
        return [evidence("messages judged", judged, 1)]

    return press
