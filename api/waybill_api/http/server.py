"""The Quart application, and serving it with Hypercorn."""

import logging
import os
import socket
import sys

import hypercorn.trio
import trio
from quart_trio import QuartTrio

from waybill_api.http import account, domains, emails, health, messages
from waybill_api.http.admission import Admission
from waybill_api.http.errors import respond_to
from waybill_api.services import Services
from waybill_engine.configuration import BadSetting
from waybill_engine.units import Endpoint

RESOURCES = [module.resource for module in (emails, messages, domains, account, health)]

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


async def serve_http(
    services: Services, listener: socket.socket, task_status: trio.TaskStatus[list[str]]
) -> None:
    config = hypercorn.Config()
    config.bind = [f"fd://{os.dup(listener.fileno())}"]
    listener.close()
    config.backlog = BACKLOG
    config.keep_alive_max_requests = sys.maxsize
    config.keep_alive_timeout = 75  # longer than proxies keep an idle connection
    config.graceful_timeout = LAST_REQUESTS_SECONDS
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn")
    await hypercorn.trio.serve(
        Admission(create_app(services), services.directory),
        config,
        shutdown_trigger=services.draining.wait,
        task_status=task_status,
        mode="asgi",
    )
