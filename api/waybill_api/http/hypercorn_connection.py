"""Hypercorn's server for one connection, which gives plain sends back to the direct path."""

from contextlib import suppress
from typing import Any

import h11
import hypercorn
import trio
from hypercorn.events import Closed, RawData, Updated
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import AppWrapper, ConnectionState

from waybill_api.clients.connections import AcceptedConnection
from waybill_api.http.direct import DirectSends


class HypercornConnection(TCPServer):
    """Takes over a connection at its first request that is not a plain send, which `unread` starts.

    It ends as soon as nothing more can be read. Hypercorn alone would keep the descriptor until its
    idle timer ran out. A request that is still running is cancelled. What it has already handed to
    the ledger is committed all the same.
    """

    def __init__(
        self,
        app: AppWrapper,
        config: hypercorn.Config,
        context: WorkerContext,
        direct: DirectSends,
        connection: AcceptedConnection,
        unread: bytes,
    ) -> None:
        stream: Any = connection.stream
        super().__init__(app, config, context, ConnectionState({"connection": connection}), stream)
        self._direct = direct
        self._connection = connection
        self._unread = unread

    async def _read_data(self) -> None:
        data, self._unread = self._unread, b""
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while data:
                await self.protocol.handle(RawData(data))
                data = await self._connection.receive_some()
                if not data:
                    await self.protocol.handle(RawData(b""))  # it refuses a truncated request
                elif self._is_between_requests() and self._direct.recognises(data):
                    await self.protocol_send(Updated(idle=False))  # this stops its idle timer
                    if data := await self._direct.serve(self._connection, data):
                        await self.protocol_send(Updated(idle=True))
        await self.protocol.handle(Closed())
        self._connection.close()

    def _is_between_requests(self) -> bool:
        """Tell whether h11 has answered all that it was given, so the next byte starts a head."""
        protocol = self.protocol.protocol
        if not isinstance(protocol, H11Protocol):
            return False
        parser = protocol.connection
        return parser.our_state is parser.their_state is h11.IDLE and not parser.trailing_data[0]
