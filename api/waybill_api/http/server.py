"""The Quart application, and serving it with Hypercorn."""

import logging
import socket
import sys
from typing import Any

import hypercorn
import msgspec
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from quart_trio import QuartTrio

from waybill_api.clients.connections import AcceptedConnection, ConnectionTable
from waybill_api.http.body_limits import BodyLimits
from waybill_api.http.errors import RETRY_SECONDS, error_object, respond_to, unavailable
from waybill_api.http.identify import Identify
from waybill_api.http.routes import (
    account,
    audit,
    console,
    domains,
    emails,
    health,
    keys,
    messages,
    metrics,
    openapi,
    outbox,
    statistics,
    streams,
    suppressions,
    tail,
    unsubscribe,
    webhooks,
)
from waybill_api.services import Services
from waybill_api.sockets import accept_until
from waybill_engine.net.descriptors import allot

ABANDONED_SECONDS = 1

RESOURCES = [
    module.resource
    for module in (
        emails,
        messages,
        tail,
        statistics,
        audit,
        domains,
        suppressions,
        streams,
        keys,
        account,
        webhooks,
        outbox,
        unsubscribe,
        health,
        metrics,
        openapi,
        console,
    )
]


def create_app(services: Services) -> QuartTrio:
    app = QuartTrio("waybill_api", static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=None, RESPONSE_TIMEOUT=None)
    app.url_map.merge_slashes = False
    app.extensions["waybill"] = services
    app.register_error_handler(Exception, respond_to)
    for resource in RESOURCES:
        app.register_blueprint(resource.blueprint)
    return app


class _HypercornConnection(TCPServer):
    """Hypercorn's server for one connection, which ends as soon as nothing more can be read.

    Hypercorn alone would keep the descriptor until its idle timer ran out. A request that is still
    running is cancelled. What it has already handed to the ledger is committed all the same.
    """

    async def _read_data(self) -> None:
        await super()._read_data()
        connection: AcceptedConnection = self.state["connection"]
        connection.close()


def _no_room_response() -> bytes:
    refusal = unavailable("This node has too many connections.")
    body = msgspec.json.encode({"error": error_object(refusal)})
    return (
        b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: %d\r\n"
        b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
    ) % (RETRY_SECONDS, len(body), body)


async def _close_abandoned(table: ConnectionTable) -> None:
    """Hypercorn does not read while a pipelined request or a body waits, so it misses a close."""
    while True:
        await trio.sleep(ABANDONED_SECONDS)
        table.close_abandoned()


async def serve_http(services: Services, listener: socket.socket, closing: trio.Event) -> None:
    """Serve HTTP until `closing` is set, then let the open requests finish.

    We accept connections ourselves. In Hypercorn's loop, an error in one would end them all.
    """
    config = hypercorn.Config()
    config.keep_alive_max_requests = sys.maxsize
    config.keep_alive_timeout = 75  # longer than proxies keep an idle connection
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn")
    app = ASGIWrapper(Identify(BodyLimits(create_app(services), services.account_cache), services))
    context = WorkerContext(max_requests=None)
    table = ConnectionTable(allot(services.settings).http)

    async def handle_connection(connection: AcceptedConnection) -> None:
        stream: Any = connection.stream
        state = ConnectionState({"connection": connection})
        await _HypercornConnection(app, config, context, state, stream).run()

    async with trio.open_nursery() as watching:
        watching.start_soon(_close_abandoned, table)
        async with accept_until(closing, listener, table, handle_connection, _no_room_response()):
            await context.terminated.set()
        watching.cancel_scope.cancel()
