"""Pressure on the node's listeners from a client that has no key."""

import secrets
import select
import smtplib
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from urllib.parse import urlsplit

import httpx

from bench.neighbours.pressure import Press, Run, at_once, evidence
from bench.report import Row

_CONNECT_SECONDS = 0.5
_CHECKS_A_SECOND = 500
_GUESSERS = 8
_GUESS_PAUSE = 0.04
_GUESS_SECONDS = 15  # a node may hold back its answer to a wrong key


def health_checks(run: Run) -> Press:
    def press() -> list[Row]:
        made = 0
        for _ in run.turns(1 / _CHECKS_A_SECOND):
            if sock := _connect(run):
                sock.close()
                made += 1
        return [evidence("connections made and closed", made, run.scaled(1100))]

    return press


def idle_connections(run: Run) -> Press:
    wanted = run.scaled(1200)
    cut_sql = """
        select count(pg_terminate_backend(pid)) from pg_stat_activity
        where application_name = 'waybill' and datname = current_database()
    """

    def press() -> list[Row]:
        held: dict[int, socket.socket] = {}
        watch = select.poll()
        most = cut = 0
        try:
            for _ in run.turns(0.5):
                for closed, _ in watch.poll(0):  # replace those that the node has closed
                    watch.unregister(closed)
                    held.pop(closed).close()
                while len(held) < wanted and (sock := _connect(run)):
                    held[sock.fileno()] = sock
                    watch.register(sock, select.POLLRDHUP)
                if most and not cut:  # once, after the node has had time to accept them
                    cut = run.site.database.value(cut_sql)
                most = max(most, len(held))
        finally:
            for sock in held.values():
                sock.close()
        return [
            evidence("idle connections opened", most, wanted),
            evidence("database connections cut", cut, 1),
        ]

    return press


def wrong_keys_http(run: Run) -> Press:
    def refused(key: str) -> bool:
        with suppress(httpx.TransportError):
            reply = run.site.node.request("GET", "/v1/messages", key, timeout=_GUESS_SECONDS)
            return reply.status_code in (401, 429)
        return False

    return _guessing(run, refused)


def wrong_keys_smtp(run: Run) -> Press:
    def refused(key: str) -> bool:
        with suppress(OSError), closing(run.site.node.smtp("submission")) as client:
            client.sock.settimeout(_GUESS_SECONDS)
            client.ehlo()
            client.user, client.password = "stranger", key
            try:
                client.auth("PLAIN", client.auth_plain)
            except smtplib.SMTPAuthenticationError:
                return True
        return False

    return _guessing(run, refused)


def _guessing(run: Run, refused: Callable[[str], bool]) -> Press:
    stem = run.site.a.key[:-16]  # so that each has the form of a real key

    def guess() -> int:
        return sum(refused(stem + secrets.token_hex(8)) for _ in run.turns(_GUESS_PAUSE))

    return lambda: [evidence("wrong keys refused", sum(at_once(_GUESSERS, guess)), _GUESSERS)]


def _connect(run: Run) -> socket.socket | None:
    url = urlsplit(run.site.node.url)
    with suppress(OSError):
        return socket.create_connection((url.hostname, url.port or 80), _CONNECT_SECONDS)
    return None
