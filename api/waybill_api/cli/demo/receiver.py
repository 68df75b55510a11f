"""One SMTP server that plays every provider. The recipient's address chooses what happens."""

import re
import socket
from contextlib import suppress

import httpx
import trio

from waybill_api.cli.demo import names, reports
from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.smtp.server import (
    Handler,
    ServerConfig,
    ServerReply,
    ServerSession,
    Transaction,
)

# The throttling provider takes this many messages in each period, and refuses the rest.
QUOTA = 15
QUOTA_SECONDS = 30
REACTION_SECONDS = 1

_THROTTLED = ServerReply(
    451, "4.7.28 Too many messages from your IP address. It is rate limited; try again later"
)
_GREYLISTED = ServerReply(450, "4.2.0 Greylisted, please try again later")
_REFUSALS = {
    "bounce": ServerReply(550, "5.1.1 No such user here"),
    "full": ServerReply(452, "4.2.2 The recipient's mailbox is full"),
}
_UNSUBSCRIBE_PATH = re.compile(rb"^List-Unsubscribe:\s*<http://[^/>]+(/u/[\w.~-]+)>", re.MULTILINE)


def _behaviour_of(address: str) -> str:
    """Return the local part without its +label, as the simulator does."""
    return address.rpartition("@")[0].partition("+")[0].lower()


class DemoReceiver(Handler):
    def __init__(self, node: httpx.AsyncClient, inbound_port: int) -> None:
        self._node = node
        self._inbound_port = inbound_port
        self._config = ServerConfig("mx.example", 100 << 20, 300, MemoryBudget(400 << 20))
        self._greylisted: set[str] = set()
        self._quota_left, self._quota_ends = 0, trio.current_time()

    async def serve(self, listening: socket.socket) -> None:
        with trio.socket.from_stdlib_socket(listening) as server:
            async with trio.open_nursery() as self._nursery:
                await trio.serve_listeners(self._converse, [trio.SocketListener(server)])

    async def recipient(self, address: str) -> ServerReply:
        domain = address.rpartition("@")[2].lower()
        if domain in names.THROTTLING_DOMAINS and not self._take_from_quota():
            return _THROTTLED
        if domain == names.GREYLISTING_DOMAIN:
            if address not in self._greylisted:
                self._greylisted.add(address)
                return _GREYLISTED
            self._greylisted.remove(address)  # so that the set does not grow
        return _REFUSALS.get(_behaviour_of(address), ServerReply(250, "2.1.5 Ok"))

    async def message(self, transaction: Transaction, content: bytes) -> ServerReply:
        link = _UNSUBSCRIBE_PATH.search(content)
        path = link[1].decode() if link else None
        self._nursery.start_soon(
            self._react, transaction.recipients[0], transaction.return_path, path
        )
        return ServerReply(250, "2.0.0 Ok: taken by the demo, and sent no further")

    async def _converse(self, stream: trio.SocketStream) -> None:
        await ServerSession(stream, self._config, self).run()

    def _take_from_quota(self) -> bool:
        if trio.current_time() >= self._quota_ends:
            self._quota_left, self._quota_ends = QUOTA, trio.current_time() + QUOTA_SECONDS
        self._quota_left -= 1
        return self._quota_left >= 0

    async def _react(self, recipient: str, return_path: str, unsubscribe_path: str | None) -> None:
        await trio.sleep(REACTION_SECONDS)
        with suppress(OSError, httpx.TransportError):  # the node is stopping
            match _behaviour_of(recipient):
                case "late-bounce":
                    bounce = reports.late_bounce(recipient)
                    await reports.mail_to_node(self._inbound_port, return_path, bounce)
                case "complaint":
                    await reports.mail_to_node(self._inbound_port, return_path, reports.complaint())
                case "unsubscribe" if unsubscribe_path:
                    await self._node.post(unsubscribe_path, data={"List-Unsubscribe": "One-Click"})
