"""The Quart application, and serving it with Hypercorn."""

import logging
import os
import socket
import sys
from functools import partial
from typing import Any

import hypercorn
import structlog
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from quart_trio import QuartTrio

from waybill_api.http import (
    account,
    audit,
    domains,
    emails,
    health,
    keys,
    messages,
    metrics,
    openapi,
    statistics,
    streams,
    suppressions,
    tail,
)
from waybill_api.http.admission import Admission
from waybill_api.http.errors import respond_to
from waybill_api.services import Services
from waybill_engine.configuration import BadSetting
from waybill_engine.units import Endpoint

log = structlog.get_logger()

RESOURCES = [
    module.resource
    for module in (
        *(emails, messages, tail, statistics, audit),
        *(domains, suppressions, streams, keys, account, health, metrics, openapi),
    )
]

BACKLOG = 2048
STALLED_CLIENT_SECONDS = 30
LAST_REQUESTS_SECONDS = 20


def listen(endpoint: Endpoint, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (endpoint.host, endpoint.port), family=family, backlog=BACKLOG
        )
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise BadSetting(f"{setting}: cannot listen on {endpoint}: {why}") from None
    if sys.platform == "linux":
        # Hypercorn shields its writes, so only the kernel can drop a client that stops reading.
        timeout = STALLED_CLIENT_SECONDS * 1000
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout)
    return listener


def create_app(services: Services) -> QuartTrio:
    app = QuartTrio("waybill_api", static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=None, RESPONSE_TIMEOUT=None)
    app.url_map.merge_slashes = False
    app.extensions["waybill"] = services
    app.register_error_handler(Exception, respond_to)
    for resource in RESOURCES:
        app.register_blueprint(resource.blueprint)
    return app


async def serve_http(services: Services, listener: socket.socket, closing: trio.Event) -> None:
    """Accept connections here, as Hypercorn's own loop lets one's error end all the others."""
    config = hypercorn.Config()
    config.keep_alive_max_requests = sys.maxsize
    config.keep_alive_timeout = 75  # longer than proxies keep an idle connection
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn")
    app = ASGIWrapper(Admission(create_app(services), services.directory))
    context = WorkerContext(max_requests=None)

    async def converse(stream: Any) -> None:
        try:
            await TCPServer(app, config, context, ConnectionState({}), stream).run()
        except Exception as error:
            log.warning("http.connection_failed", error=type(error).__name__)

    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
    async with trio.open_nursery() as connections:
        async with trio.open_nursery() as door:
            door.start_soon(
                partial(trio.serve_listeners, converse, listeners, handler_nursery=connections)
            )
            await closing.wait()
            door.cancel_scope.cancel()
        await context.terminated.set()
        connections.cancel_scope.relative_deadline = LAST_REQUESTS_SECONDS
