"""The Quart application, and the listener that shares requests between it and the direct path."""

import contextlib
import logging
import socket
import sys

import hypercorn
import msgspec
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio.worker_context import WorkerContext
from quart_trio import QuartTrio

from waybill_api.certificates import ServedCertificate
from waybill_api.clients.connections import AcceptedConnection, ConnectionTable
from waybill_api.clients.hang_ups import HangUps
from waybill_api.clients.logs import LimitedLog
from waybill_api.http.body_limits import BodyLimits
from waybill_api.http.direct import KEEP_ALIVE_SECONDS, DirectSends, direct_or
from waybill_api.http.errors import RETRY_SECONDS, error_object, respond_to, unavailable
from waybill_api.http.hypercorn_connection import HypercornConnection
from waybill_api.http.identify import Identify
from waybill_api.http.resource import Resource
from waybill_api.http.routes import (
    account,
    audit,
    caller,
    console,
    domain_health,
    domains,
    emails,
    health,
    keys,
    messages,
    metrics,
    openapi,
    outbox,
    recipients,
    statistics,
    streams,
    suppression_files,
    suppressions,
    tail,
    templates,
    unsubscribe,
    verify_page,
    webhooks,
)
from waybill_api.http.routes.admin import accounts as admin_accounts
from waybill_api.http.routes.admin import cluster as admin_cluster
from waybill_api.http.routes.admin import messages as admin_messages
from waybill_api.http.routes.admin import operators as admin_operators
from waybill_api.http.routes.admin import queue as admin_queue
from waybill_api.http.routes.admin import webhooks as admin_webhooks
from waybill_api.http.routes.compat import resend, sendgrid, ses
from waybill_api.http.send_head import MAX_HEAD_BYTES
from waybill_api.services import Services
from waybill_api.sockets import accept_until
from waybill_engine.net.descriptors import allot

ABANDONED_SECONDS = 1

RESOURCES = [
    module.resource
    for module in (
        *(emails, messages, tail, statistics, audit, domains, domain_health, suppressions),
        *(suppression_files, streams, keys, account, caller, templates, resend, sendgrid, ses),
        *(webhooks, outbox, unsubscribe, health, metrics, openapi, console),
        *(recipients, verify_page),
        *(admin_accounts, admin_queue, admin_cluster, admin_messages, admin_operators),
        admin_webhooks,
    )
] + [ses.form_resource]
PUBLIC_RESOURCES = [unsubscribe.resource, verify_page.resource]
DIRECT_ROUTES = [
    route
    for resource in RESOURCES
    for route in resource.routes
    if route.access and route.access.scope == "emails:send" and "<" not in route.path
]


def create_app(services: Services, resources: list[Resource]) -> QuartTrio:
    app = QuartTrio("waybill_api", static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=None, RESPONSE_TIMEOUT=None)
    app.url_map.merge_slashes = False
    app.extensions["waybill"] = services
    app.register_error_handler(Exception, respond_to)
    for resource in resources:
        app.register_blueprint(resource.blueprint)
    return app


def _no_room_response() -> bytes:
    refusal = unavailable("This node has too many connections.")
    body = msgspec.json.encode({"error": error_object(refusal)})
    return (
        b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: %d\r\n"
        b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
    ) % (RETRY_SECONDS, len(body), body)


async def _close_abandoned(table: ConnectionTable) -> None:
    """Nothing reads while a pipelined request or a body waits, so a close would be missed."""
    while True:
        await trio.sleep(ABANDONED_SECONDS)
        table.close_abandoned()


async def serve_http(
    services: Services,
    listener: socket.socket,
    closing: trio.Event,
    certificate: ServedCertificate | None = None,
    public: bool = False,
) -> None:
    """Serve HTTP until `closing` is set, then let the open requests finish.

    A `public` listener has only the recipients' routes, and takes no notice of keys.
    We accept connections ourselves. In Hypercorn's loop, an error in one would end them all.
    """
    config = hypercorn.Config()
    config.keep_alive_max_requests = sys.maxsize
    config.keep_alive_timeout = KEEP_ALIVE_SECONDS
    config.h11_max_incomplete_size = MAX_HEAD_BYTES
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn")
    routes = direct_or(create_app(services, PUBLIC_RESOURCES if public else RESOURCES))
    app = Identify(BodyLimits(routes, services.account_cache), services, public=public)
    wrapped = ASGIWrapper(app)
    hang_ups = HangUps()
    direct = DirectSends(app, services, [] if public else DIRECT_ROUTES, hang_ups)
    context = WorkerContext(max_requests=None)
    allotment = allot(services.settings)
    table = ConnectionTable(allotment.public if public else allotment.http)
    log_tls_failed = LimitedLog("http.tls_failed", 10)

    async def handle_connection(connection: AcceptedConnection) -> None:
        if certificate and (reason := await connection.start_tls(certificate.context)):
            log_tls_failed.write(client=str(connection.peer), reason=reason)
            return
        if unread := await direct.serve(connection):
            await HypercornConnection(wrapped, config, context, direct, connection, unread).run()

    no_room = b"" if certificate else _no_room_response()
    with contextlib.closing(hang_ups):
        async with trio.open_nursery() as watching:
            watching.start_soon(_close_abandoned, table)
            watching.start_soon(hang_ups.run)
            async with accept_until(closing, listener, table, handle_connection, no_room):
                direct.drain()
                await context.terminated.set()
            watching.cancel_scope.cancel()
