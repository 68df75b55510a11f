"""Waybill and Postfix with OpenDKIM, set up to find servers by MX and to keep the same limits."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import processes, smtp_load, workload
from bench.internet.names import Names
from bench.internet.traffic import MAX_CONNECTIONS, MAX_MESSAGES_PER_CONNECTION, Traffic
from bench.systems import Setup, waybill
from bench.systems.postfix import Relay
from rig import opendkim, postfix


@dataclass(frozen=True)
class Sender:
    submit: Callable[[], None]  # all of the traffic
    cpu_seconds: Callable[[], dict[str, float]]  # so far, by part
    check: Callable[[int], None]  # as `bench.systems.System.check`
    # Postfix limits deliveries instead, so its cached and closing connections come on top.
    limits_open_connections: bool = True


# Takes the traffic, its DNS, and the port of its mail servers.
Starter = Callable[[Traffic, Names, int], AbstractContextManager[Sender]]


@contextmanager
def running_waybill(
    traffic: Traffic,
    names: Names,
    port: int,
    *,
    way: waybill.Way,
    workers: int,
    profile: Path | None = None,
) -> Iterator[Sender]:
    limits = {
        "max_connections": MAX_CONNECTIONS,
        "max_messages_per_connection": MAX_MESSAGES_PER_CONNECTION,
    }
    providers = {
        domain.name.partition(".")[0]: {"mx_suffix": [domain.name], **limits}
        for domain in traffic.providers
    }
    settings = {"delivery": {"port": port}, "destinations": {"default": limits, **providers}}
    with waybill.serving(names, settings, profile=profile, way=way, workers=workers) as system:
        if way == "smtp":
            submission = system.node.smtp_port("submission")
            submit = partial(smtp_load.submit_all, submission, traffic.messages)
        else:
            submit = system.prepare_drafts([message.draft() for message in traffic.messages])
        yield Sender(submit, system.cpu_seconds, system.check)


@contextmanager
def running_postfix(traffic: Traffic, names: Names, port: int) -> Iterator[Sender]:
    with (
        opendkim.signer(workload.SENDER_DOMAIN, names) as milter,
        postfix.relay(
            port,
            connections=MAX_CONNECTIONS,
            milter=milter,
            overrides=_postfix_settings(traffic, port),
            nameserver=names.resolver.host,
        ) as relay,
    ):

        def cpu_seconds() -> dict[str, float]:
            return {
                "Postfix": processes.family_cpu_seconds(relay.pid),
                "OpenDKIM": processes.cpu_seconds(opendkim.pid(milter)),
            }

        submit = partial(smtp_load.submit_all, relay.port, traffic.messages)
        yield Sender(
            submit, cpu_seconds, Relay(relay, Setup()).check, limits_open_connections=False
        )


def _postfix_settings(traffic: Traffic, port: int) -> dict[str, str]:
    providers = [domain.name for domain in traffic.providers]
    settings = {
        "relayhost": "",
        "smtp_dns_support_level": "enabled",
        "smtp_tcp_port": str(port),
        # A process waits for one server at a time, so distant servers need more processes.
        "default_process_limit": "300" if traffic.round_trip else "100",
        # Other connections are cached on demand: while their domain has mail waiting.
        "smtp_connection_cache_destinations": " ".join(providers),
        "smtp_connection_reuse_count_limit": str(MAX_MESSAGES_PER_CONNECTION - 1),
    }
    if providers:  # They have a transport of their own, so they never wait behind the tail.
        routes = ", ".join(f"{name}=relay:" for name in providers)
        settings["transport_maps"] = f"inline:{{{routes}}}"
        settings["relay_destination_concurrency_limit"] = str(MAX_CONNECTIONS)
    if traffic.tls:
        settings |= {
            "smtp_tls_security_level": "may",
            "smtp_tls_connection_reuse": "yes",
            "smtp_tls_session_cache_database": "btree:$data_directory/smtp_scache",
        }
    return settings
