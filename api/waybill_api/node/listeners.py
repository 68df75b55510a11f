"""Starting a node's HTTP and SMTP listeners."""

import socket
from functools import partial

import trio

from waybill_api.certificates import Certificates, ServedCertificate
from waybill_api.http.server import serve_http
from waybill_api.services import Services
from waybill_api.smtp.inbound import Inbound
from waybill_api.smtp.listener import SmtpListener, server_config
from waybill_api.smtp.submission import Submission
from waybill_api.sockets import Sockets
from waybill_engine.net.descriptors import allot

MAX_INBOUND_PER_CLIENT = 50


def start_listeners(
    nursery: trio.Nursery,
    services: Services,
    sockets: Sockets,
    certificates: Certificates,
    http_closing: trio.Event,
) -> None:
    """The SMTP listeners close when the drain begins, and the others at `http_closing`."""
    serve = partial(serve_http, services, closing=http_closing)
    nursery.start_soon(partial(serve, sockets.http, certificate=certificates.of("http.tls_cert")))
    if sockets.public:
        certificate = certificates.of("http.public_tls_cert")
        nursery.start_soon(partial(serve, sockets.public, certificate=certificate, public=True))
    for listener, sock in _smtp_listeners(services, sockets, certificates.of("smtp.tls_cert")):
        nursery.start_soon(listener.serve, sock, services.draining)


def _smtp_listeners(
    services: Services, sockets: Sockets, certificate: ServedCertificate | None
) -> list[tuple[SmtpListener, socket.socket]]:
    settings = services.settings
    listener = partial(
        SmtpListener,
        certificate=certificate,
        max_connections=allot(settings).smtp,
        proxies=settings.smtp.trusted_proxies,
    )
    submitting = server_config(settings), partial(Submission, services)  # with one memory budget
    listeners = [
        (listener(*submitting), sockets.submission),
        (listener(*submitting, implicit_tls=True), sockets.submissions),
        (  # anyone can connect here, so no client may take all the connections
            listener(
                server_config(settings),
                lambda client, _: Inbound(services, client),
                max_per_client=MAX_INBOUND_PER_CLIENT,
            ),
            sockets.inbound,
        ),
    ]
    return [(each, sock) for each, sock in listeners if sock]
