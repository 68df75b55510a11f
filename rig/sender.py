"""A customer of a node: one account, used through the official SDK."""

from base64 import b64decode
from typing import Any

import httpx
from posthaste import Posthaste

from rig.node import Account, Node
from rig.waiting import TIMEOUT, wait_for

Json = dict[str, Any]


class Sender:
    """Sends from example.com, and follows the node to its new port after a restart."""

    address = "orders@example.com"

    def __init__(self, node: Node, account: Account) -> None:
        self.node = node
        self.account = account

    @property
    def sdk(self) -> Posthaste:
        return Posthaste(self.account.key, base_url=self.node.url, max_retries=0, timeout=TIMEOUT)

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        return self.node.request(method, path, self.account.key, **options)

    def draft(self, to: object, **fields: Any) -> Json:
        """The JSON of a valid send, with `fields` laid over it."""
        return {"from": self.address, "to": to, "subject": "Your order", "text": "Sent."} | fields

    def send(self, to: str | list[str], **fields: Any) -> Any:
        defaults = {"from_": self.address, "subject": "Your order", "text": "Sent."}
        return self.sdk.emails.send(to=to, **defaults | fields)

    def send_many(self, recipients: list[str]) -> list[str]:
        result = self.sdk.emails.send_batch([self.draft(to) for to in recipients])
        return [item["id"] for item in result["data"]]

    def read(self, message_id: str) -> Json:
        message: Json = self.request("GET", f"/v1/messages/{message_id}").raise_for_status().json()
        return message

    def after(self, message_id: str, *event_types: str) -> Json:
        """Wait until the message's waybill has an event of one of these types."""

        def probe() -> Json | None:
            message = self.read(message_id)
            return message if set(history(message)) & set(event_types) else None

        try:
            return wait_for(probe, " or ".join(event_types))
        except TimeoutError as error:
            error.add_note(f"The message: {self.read(message_id) | {'content': '…'}}")
            raise

    def settled(self, message_id: str) -> Json:
        return self.after(message_id, "delivered", "bounced", "failed", "rejected")

    def tried(self, message_id: str) -> Json:
        """Wait for the outcome of the first attempt, even if that is a deferral."""
        return self.after(message_id, "delivered", "bounced", "failed", "rejected", "deferred")

    def attempt(self, to: str, **fields: Any) -> Json:
        return self.tried(self.send(to, **fields)["id"])


def history(message: Json) -> list[str]:
    return [event["type"] for event in message["waybill"]]


def detail(message: Json, event_type: str) -> Json:
    """The detail of the message's latest event of this type."""
    details: list[Json] = [e["detail"] for e in message["waybill"] if e["type"] == event_type]
    return details[-1]


def transcript(message: Json) -> list[Json]:
    """The transcript of the message's latest attempt."""
    details = [event["detail"] for event in message["waybill"]]
    transcripts: list[list[Json]] = [each["transcript"] for each in details if "transcript" in each]
    return transcripts[-1]


def dialogue(message: Json) -> list[tuple[str, bytes]]:
    """The C and S lines of the latest transcript, as the bytes that passed."""
    return [
        (line["dir"], b64decode(line["base64"]) if "base64" in line else line["text"].encode())
        for line in transcript(message)
        if line["dir"] != "*"
    ]


def notes(message: Json) -> str:
    return "\n".join(line["text"] for line in transcript(message) if line["dir"] == "*")
