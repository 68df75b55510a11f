"""Templated batches and other providers' clients, beside plain sends in the same run."""

import json
import statistics
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlencode

import trio
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from bench import VoidRun, http_load, network, workload
from bench.report import Row, Target, progress
from bench.scenarios import positive
from bench.systems import waybill
from bench.workload import FROM, HTML, SENDER, SUBJECT, TEXT

_GREETING = (
    "{{ name | capitalize }}, order {{ order.id }}:{% for b in order.books %} {{ b }}{% endfor %}"
)
_VALUES = {"name": "a reader", "order": {"id": 48213, "books": ["one", "two & three", "four"]}}


class WayIn(NamedTuple):
    title: str
    path: str
    item: Callable[[str], Any]
    baseline: str | None = None
    share: float = 0.7


def _ses_simple() -> dict[str, Any]:
    return {"Subject": {"Data": SUBJECT}, "Body": {"Text": {"Data": TEXT}, "Html": {"Data": HTML}}}


def _ses_form(to: str) -> str:
    bodies = {"Message.Body.Text.Data": TEXT, "Message.Body.Html.Data": HTML}
    fields = {
        "Source": FROM,
        "Destination.ToAddresses.member.1": to,
        "Message.Subject.Data": SUBJECT,
    }
    return urlencode({"Action": "SendEmail", **fields, **bodies})


_WAYS = {
    "batch": WayIn("A plain batch", "/v1/emails/batch", waybill.draft),
    "templated": WayIn(
        "A templated batch",
        "/v1/emails/batch",
        lambda to: {"from": FROM, "to": to, "template": "order", "variables": _VALUES},
        "batch",
        0.8,
    ),
    "single": WayIn("A plain request", "/v1/emails", waybill.draft),
    "resend": WayIn("Resend", "/compat/resend/emails", waybill.draft, "single"),
    "sendgrid": WayIn(
        "SendGrid",
        "/compat/sendgrid/v3/mail/send",
        lambda to: {
            "personalizations": [{"to": [{"email": to}]}],
            "from": {"email": SENDER, "name": "Harbour Books"},
            "subject": SUBJECT,
            "content": [
                {"type": "text/plain", "value": TEXT},
                {"type": "text/html", "value": HTML},
            ],
        },
        "single",
    ),
    "ses2": WayIn(
        "SES version 2",
        "/compat/ses/v2/email/outbound-emails",
        lambda to: {
            "FromEmailAddress": FROM,
            "Destination": {"ToAddresses": [to]},
            "Content": {"Simple": _ses_simple()},
        },
        "single",
    ),
    "ses1": WayIn("SES version 1", "/compat/ses", _ses_form, "single"),
}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--messages", type=positive, default=3000, metavar="N", help="in each run")
    parser.add_argument("--runs", type=positive, default=3, metavar="N", help="for each median")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    rates = defaultdict(list)
    with network.running() as net, waybill.running(net, workers=2) as system:
        parts = {"subject": SUBJECT, "text": f"{_GREETING}\n{TEXT}", "html": _GREETING + HTML}
        template = {"slug": "order", "name": "Order", "variables": [{"name": n} for n in _VALUES]}
        system.node.request("POST", "/v1/templates", system.key, json=template | parts)
        made = system.node.run("keys", "create", "--account", "bench", "--ses", "--json")
        credentials = json.loads(made.stdout)
        _rate(system, net, _WAYS["single"], min(options.messages, 300), credentials)  # to warm up
        for _ in range(options.runs):
            for name, way in _WAYS.items():
                rates[name].append(rate := _rate(system, net, way, options.messages, credentials))
                progress(f"{way.title}: {rate:,.0f}/s")
        system.check(net.sink.count())
    medians = {name: statistics.median(each) for name, each in rates.items()}
    for name, way in _WAYS.items():
        yield Row(way.title, medians[name], "messages/s")
        if way.baseline:
            ratio, title = medians[name] / medians[way.baseline], _WAYS[way.baseline].title.lower()
            yield Row(f"{way.title} over {title}", ratio, "×", Target(">=", way.share))


def _rate(
    system: waybill.Waybill, net: network.Network, way: WayIn, count: int, credentials: Any
) -> float:
    url, items = (
        system.node.url + way.path,
        list(map(way.item, workload.recipients(workload.spread(count)))),
    )
    if is_batch := way.path.endswith("/batch"):
        items = [{"messages": items[start : start + 100]} for start in range(0, count, 100)]
    bodies = [(item if isinstance(item, str) else json.dumps(item)).encode() for item in items]
    signed = {body: _signed(url, body, credentials) for body in bodies if "/ses" in way.path}
    before, began = net.sink.count(), time.perf_counter()
    for reply in trio.run(
        http_load.post_all, url, system.key, bodies, 8 if is_batch else 100, 10, signed
    ):
        if reply.status not in (200, 202) or b'"error"' in reply.body:
            raise VoidRun(f"{way.title} was refused: {reply.body[:300]!r}")
    net.sink.await_count(before + count)
    return count / (time.perf_counter() - began)


def _signed(url: str, body: bytes, given: dict[str, str]) -> list[tuple[str, str]]:
    request = AWSRequest("POST", url, data=body)
    credentials = Credentials(given["accessKeyId"], given["secretAccessKey"])
    SigV4Auth(credentials, "ses", "eu-west-1").add_auth(request)
    return list(request.headers.items())
