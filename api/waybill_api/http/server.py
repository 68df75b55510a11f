"""The Quart application, and serving it with Hypercorn."""

import logging
import socket
import sys
from typing import Any

import hypercorn
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from quart_trio import QuartTrio

from waybill_api.http.body_limits import BodyLimits
from waybill_api.http.errors import respond_to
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


async def serve_http(services: Services, listener: socket.socket, closing: trio.Event) -> None:
    """Serve HTTP until `closing` is set, then let the open requests finish.

    We accept connections ourselves. In Hypercorn's loop, an error in one would end them all.
    """
    config = hypercorn.Config()
    config.keep_alive_max_requests = sys.maxsize
    config.keep_alive_timeout = 75  # longer than proxies keep an idle connection
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn")
    app = ASGIWrapper(BodyLimits(create_app(services), services.account_cache))
    context = WorkerContext(max_requests=None)

    async def handle_connection(stream: Any) -> None:
        await TCPServer(app, config, context, ConnectionState({}), stream).run()

    async with accept_until(closing, listener, handle_connection):
        await context.terminated.set()
