"""Made-up mail for the demo, sent through the public API, and an endpoint for its webhooks."""

import random
import threading
from base64 import b64encode
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any

import httpx
import trio

from waybill_storage.ids import now, show_time

# Local parts that the simulator knows, and the percentage of mail that each one gets.
_LOCAL_PARTS = {
    "reader": 86,
    "bounce": 3,
    "defer": 5,
    "blocked": 2,
    "late-bounce": 2,
    "complaint": 2,
}
_KINDS = [
    ("receipt", "Your receipt for order {}", "Thank you. Your order is being packed."),
    ("shipping", "Order {} is on its way", "The courier has it, and will bring it soon."),
    (
        "password-reset",
        "Reset your password",
        "Follow the link to choose a new one.",
    ),
    ("newsletter", "New this week, no. {}", "Five books that we could not put down."),
]
_PAGE = """<div style="font: 16px/1.5 sans-serif; max-width: 32em; margin: 2em">
<h2 style="color: #1f5fbf">{}</h2><p>{}</p><p style="color: #666">Example Shop</p></div>"""


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(503 if random.random() < 0.1 else 204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


async def feed(url: str, key: str) -> None:
    headers = {"Authorization": f"Bearer {key}"}
    with ThreadingHTTPServer(("127.0.0.1", 0), _Endpoint) as endpoint:
        threading.Thread(target=endpoint.serve_forever, daemon=True).start()
        hook = f"http://127.0.0.1:{endpoint.server_port}/mail-events"
        try:
            async with httpx.AsyncClient(base_url=url, headers=headers, trust_env=False) as api:
                await api.post("/v1/domains", json={"name": "example.com"})
                await api.post("/v1/streams", json={"slug": "news", "name": "Newsletter"})
                types = ["delivered", "bounced", "complained"]
                await api.post("/v1/webhooks", json={"url": hook, "eventTypes": types})
                await _keep_sending(api)
        finally:
            endpoint.shutdown()


async def _keep_sending(api: httpx.AsyncClient) -> None:
    numbers = count(1001)
    local_parts = [
        *_LOCAL_PARTS,
        *random.choices(list(_LOCAL_PARTS), list(_LOCAL_PARTS.values()), k=90),
    ]
    while True:
        with suppress(httpx.TransportError):  # the node is stopping
            messages = [_message(next(numbers), local_part) for local_part in local_parts]
            await api.post("/v1/emails/batch", json={"messages": messages})
        await trio.sleep(random.uniform(0.3, 2))
        local_parts = random.choices(list(_LOCAL_PARTS), list(_LOCAL_PARTS.values()))


def _message(number: int, local_part: str) -> dict[str, Any]:
    tag, subject, text = random.choice(_KINDS)
    subject = subject.format(number)
    message: dict[str, Any] = {
        "from": "Example Shop <orders@example.com>",
        "to": f"{local_part}+{number}@example.{random.choice(['org', 'net'])}",
        "subject": subject,
        "text": text,
        "html": _PAGE.format(subject, text),
        "tags": [tag],
        "metadata": {"order": str(number)},
    }
    if tag == "receipt":
        content = b64encode(f"order,total\n{number},24.00\n".encode()).decode()
        message["attachments"] = [{"filename": f"receipt-{number}.csv", "content": content}]
    if tag == "newsletter":
        message["stream"] = "news"
        message["scheduledAt"] = show_time(now() + timedelta(seconds=random.uniform(0, 20)))
    return message
