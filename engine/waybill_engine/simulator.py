"""The receiver of test accounts' mail: real SMTP on loopback, where local parts act as named."""

import trio

from waybill_engine.routing.router import SIMULATOR_HOST
from waybill_engine.smtp.server import Answer, ServerSession, Transaction
from waybill_engine.units import Endpoint

_REFUSALS = {
    "bounce": Answer(550, "5.1.1 No such user here (simulated)"),
    "defer": Answer(451, "4.3.0 Try again later (simulated)"),
    "blocked": Answer(550, "5.7.1 Your address is on a blocklist (simulated)"),
}


def _role(address: str) -> str:
    """A +label is ignored, because each address can bounce only once before it is suppressed."""
    return address.rpartition("@")[0].partition("+")[0].lower()


class Simulator:
    async def recipient(self, address: str) -> Answer:
        return _REFUSALS.get(_role(address), Answer(250, "2.1.5 Ok"))

    async def message(self, transaction: Transaction, content: bytes) -> Answer:
        return Answer(250, "2.0.0 Ok: taken by the simulator, and sent no further")

    async def serve(self, task_status: trio.TaskStatus[Endpoint]) -> None:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        task_status.started(Endpoint(*listeners[0].socket.getsockname()))
        await trio.serve_listeners(self._converse, listeners)

    async def _converse(self, stream: trio.SocketStream) -> None:
        await ServerSession(stream, SIMULATOR_HOST, self).run()
