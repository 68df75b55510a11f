"""An SMTP server on loopback for test accounts' mail. The local part chooses the result."""

from contextlib import suppress

import trio

from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.config.units import HostPort
from waybill_engine.feedback.handler import FeedbackHandler
from waybill_engine.mail.verp import MessageRef, read_token
from waybill_engine.routing.router import SIMULATOR_HOST
from waybill_engine.smtp.server import (
    Handler,
    ServerConfig,
    ServerReply,
    ServerSession,
    Transaction,
)
from waybill_storage.db.errors import StorageError
from waybill_storage.db.keyring import Keyring

_REFUSALS = {
    "bounce": ServerReply(550, "5.1.1 No such user here (simulated)"),
    "defer": ServerReply(451, "4.3.0 Try again later (simulated)"),
    "blocked": ServerReply(550, "5.7.1 Your address is on a blocklist (simulated)"),
}
_REPORTS = {
    "late-bounce": (
        "delivery-status",
        [
            f"Reporting-MTA: dns; {SIMULATOR_HOST}",
            "",
            "Final-Recipient: rfc822; {}",
            "Action: failed",
            "Status: 5.1.1",
            "Diagnostic-Code: smtp; 550 5.1.1 No such user here (simulated)",
        ],
    ),
    "complaint": (
        "feedback-report",
        ["Feedback-Type: abuse", "User-Agent: simulator", "Version: 1"],
    ),
}
REPORT_DELAY = 1.0


def _behaviour_of(address: str) -> str:
    """Return the local part without its +label.

    Labels give a test fresh addresses, because an address is suppressed after one bounce.
    """
    return address.rpartition("@")[0].partition("+")[0].lower()


class Simulator(Handler):
    def __init__(self, feedback: FeedbackHandler, keyring: Keyring) -> None:
        self._feedback = feedback
        self._keyring = keyring
        self._config = ServerConfig(SIMULATOR_HOST, 100 << 20, 300, MemoryBudget(400 << 20))

    async def recipient(self, address: str) -> ServerReply:
        return _REFUSALS.get(_behaviour_of(address), ServerReply(250, "2.1.5 Ok"))

    async def message(self, transaction: Transaction, content: bytes) -> ServerReply:
        recipient = transaction.recipients[0]
        reference = read_token(self._keyring, transaction.return_path.partition("@")[0])
        if reference and (report := _REPORTS.get(_behaviour_of(recipient))):
            self._nursery.start_soon(self._report, _build_report(*report, recipient), reference)
        return ServerReply(250, "2.0.0 Ok: taken by the simulator, and sent no further")

    async def serve(self, task_status: trio.TaskStatus[HostPort]) -> None:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        async with trio.open_nursery() as self._nursery:
            task_status.started(HostPort(*listeners[0].socket.getsockname()))
            await trio.serve_listeners(self._converse, listeners)

    async def _converse(self, stream: trio.SocketStream) -> None:
        await ServerSession(stream, self._config, self).run()

    async def _report(self, raw: bytes, reference: MessageRef) -> None:
        await trio.sleep(REPORT_DELAY)
        with suppress(StorageError):
            await self._feedback.record_report(raw, [reference])


def _build_report(kind: str, fields: list[str], recipient: str) -> bytes:
    lines = [
        f"From: MAILER-DAEMON@{SIMULATOR_HOST}",
        f"Content-Type: multipart/report; report-type={kind}; boundary=part",
        "",
        "--part",
        "",
        "This report is simulated.",
        "--part",
        f"Content-Type: message/{kind}",
        "",
        *(field.format(recipient) for field in fields),
        "",
        "--part--",
        "",
    ]
    return "\r\n".join(lines).encode()
