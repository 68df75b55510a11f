"""Every setting, with its type and default. docs/settings.md describes them."""

import re
import socket
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from msgspec import Meta, Struct, field

from waybill_engine.config.refusals import DEAD_ADDRESS, Category, Scope
from waybill_engine.config.units import Duration, HostPort, Rate
from waybill_engine.mail.addresses import normal_host
from waybill_engine.mail.mailboxes import parse_mailbox

DIRECT = "direct"  # as a destination's smarthost: none, whatever the default is

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
DailyCap = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Proportion = Annotated[float, Meta(ge=0, lt=1)]
Port = Annotated[int, Meta(ge=1, le=65_535)]


class Hostname(str):
    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(normal_host(text))


class MailAddress(str):
    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(parse_mailbox(text).address)


class FieldName(str):
    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[a-z0-9-]+", name := text.strip().removesuffix(":").lower()):
            raise ValueError(f'{text!r} is not the name of a header field, like "Message-ID"')
        return cls(name)


class BaseUrl(str):
    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(
            r"https?://[\w.:\[\]-]+[\w/.~%-]{0,200}", text.strip(), re.ASCII | re.I
        ):
            raise ValueError(f'{text!r} is not a URL like "https://mail.example.com"')
        return cls(text.strip().rstrip("/"))


class Nameserver(HostPort):
    @classmethod
    def parse(cls, text: str, default_port: int | None = 53) -> Self:
        nameserver = super().parse(text, default_port)
        ip_address(nameserver.host)
        return nameserver


class Ip(str):
    @classmethod
    def parse(cls, text: str) -> Self:
        address = ip_address(text.strip())
        if address.is_unspecified or address.is_multicast:
            raise ValueError(f"{address} cannot be a source address")
        return cls(address)


@dataclass(frozen=True)
class Network:
    range: IPv4Network | IPv6Network

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(ip_network(text.strip(), strict=False))


@dataclass(frozen=True)
class Pattern:
    expression: re.Pattern[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            expression = re.compile(text, re.IGNORECASE)
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}") from None
        if expression.search(""):
            raise ValueError("it would match every reply")
        return cls(expression)


class ExistingFile(str):
    @classmethod
    def parse(cls, text: str) -> Self:
        path = Path(text).expanduser()
        if not path.is_file():
            raise ValueError(f"there is no file {text!r}")
        return cls(path)


def _durations(text: str) -> tuple[Duration, ...]:
    return tuple(Duration.parse(term) for term in text.split())


def _machine_name() -> Hostname:
    try:
        return Hostname.parse(socket.gethostname())
    except ValueError:
        return Hostname("localhost")


class HttpSettings(Struct, frozen=True):
    listen: HostPort = HostPort("127.0.0.1", 8025)
    tls_cert: ExistingFile | None = None
    tls_key: ExistingFile | None = None
    public_listen: HostPort | None = None
    public_tls_cert: ExistingFile | None = None
    public_tls_key: ExistingFile | None = None
    max_connections: Count = 2000
    trusted_proxies: tuple[Network, ...] = ()

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        if self.public_tls_key and not self.public_tls_cert:
            raise ValueError("public_tls_key needs public_tls_cert")
        if self.public_tls_cert and not self.public_listen:
            raise ValueError("public_tls_cert needs public_listen")


class SmtpSettings(Struct, frozen=True):
    submission: HostPort | None = None
    submissions: HostPort | None = None
    inbound: HostPort | None = None
    bounce_domain: Hostname | None = None
    feedback_address: MailAddress | None = None
    report_max_age: Duration = Duration.parse("30d")
    trusted_reporters: tuple[Hostname, ...] = ()
    postmaster: MailAddress | None = None
    tls_cert: ExistingFile | None = None
    tls_key: ExistingFile | None = None
    max_connections: Count = 500
    max_size: Annotated[int, Meta(ge=1000, le=64 << 20)] = 25 << 20
    idle_timeout: Duration = Duration(300)
    trusted_networks: tuple[Network, ...] = ()
    trusted_key: str | None = None
    trusted_proxies: tuple[Network, ...] = ()
    dkim_domain: Hostname | None = None
    dkim_selector: Hostname | None = None
    dkim_key: ExistingFile | None = None

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        if self.submissions and not self.tls_cert:
            raise ValueError("submissions needs tls_cert")
        if bool(self.trusted_networks) != bool(self.trusted_key):
            raise ValueError("trusted_networks and trusted_key go together")
        if len({bool(self.dkim_domain), bool(self.dkim_selector), bool(self.dkim_key)}) > 1:
            raise ValueError("dkim_domain, dkim_selector and dkim_key go together")

    def __repr__(self) -> str:
        return "SmtpSettings(...)"


class DnsSettings(Struct, frozen=True):
    nameservers: tuple[Nameserver, ...] = ()
    timeout: Duration = Duration(10)


class Timeouts(Struct, frozen=True):
    """One limit for each stage of the dialogue (RFC 5321 §4.5.3.2)."""

    connect: Duration = Duration(30)
    greeting: Duration = Duration(300)
    command: Duration = Duration(300)
    tls: Duration = Duration(60)
    data_start: Duration = Duration(120)
    data_block: Duration = Duration(180)
    data_end: Duration = Duration(600)


class DeliverySettings(Struct, frozen=True):
    port: Port = 25
    allow_networks: tuple[Network, ...] = ()
    retry_schedule: tuple[Duration, ...] = _durations("1m 5m 15m 30m 1h 2h 4h")
    max_age: Duration = Duration.parse("4d")
    max_sessions: Count = 2000
    lease: Duration = Duration(30)
    suppress: Literal["dead-addresses", "every-5xx"] = "dead-addresses"
    ca_file: ExistingFile | None = None
    dane: bool = True
    mta_sts: bool = True
    mta_sts_port: Port = 443
    max_suspension: Duration = Duration.parse("10m")
    keep_idle: Duration = Duration(5)
    drain: Duration = Duration(30)
    blocklists: tuple[Hostname, ...] = ()
    timeouts: Timeouts = Timeouts()

    def __post_init__(self) -> None:
        if not self.retry_schedule:
            raise ValueError("retry_schedule needs at least one delay")
        if self.lease < 1:
            raise ValueError("lease must be at least 1s")


class Shortcut(StrEnum):
    """A way to save a round trip. Each is a field of `DestinationSettings`, and on unless false."""

    CHUNKING = "chunking"
    PIPELINE_MESSAGES = "pipeline_messages"


class DestinationSettings(Struct, frozen=True):
    """A value left unset is inherited from the provider, or from `destinations.default`."""

    max_connections: Count | None = None
    max_messages_per_connection: Count | None = None
    max_rate: Rate | None = None
    mx_suffix: tuple[Hostname, ...] = ()
    require_tls: bool | None = None
    verify_tls: bool | None = None
    smarthost: Hostname | None = None
    chunking: bool | None = None
    pipeline_messages: bool | None = None


class SourceSettings(Struct, frozen=True):
    address: tuple[Ip, ...] = ()
    hostname: Hostname | None = None
    daily_cap: DailyCap | None = None
    warm_up: bool = False
    ramp: dict[str, tuple[DailyCap, ...]] = field(default_factory=dict)
    overflow: Hostname | None = None

    def __post_init__(self) -> None:
        families = [":" in ip for ip in self.address]
        if not families or len(set(families)) < len(families):
            raise ValueError("address must be one IPv4 address, one IPv6 address, or one of each")
        if self.ramp and not self.warm_up:
            raise ValueError("ramp needs warm_up = true")


class WarmUpSettings(Struct, frozen=True):
    max_deferred: Proportion = 0.05
    transactional_share: Proportion = 0.2


class PoolSettings(Struct, frozen=True):
    sources: tuple[Hostname, ...] = ()
    accounts: tuple[str, ...] = ()
    streams: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.sources:
            raise ValueError("sources needs at least one name")


class Smarthost(Struct, frozen=True):
    address: HostPort | None = None
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    username: str | None = None
    password: str | None = None
    mail_from: MailAddress | None = None
    unsigned_fields: tuple[FieldName, ...] = ()

    def __post_init__(self) -> None:
        if self.address is None:
            raise ValueError('address is required, like "smtp.example.com:587"')
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        if self.username is not None and self.tls == "none":
            raise ValueError('a password is never sent with tls = "none"')
        if "from" in self.unsigned_fields:
            raise ValueError("unsigned_fields cannot hold From, which DKIM must sign")

    def __repr__(self) -> str:
        return f"Smarthost({self.address})"


class RuleSettings(Struct, frozen=True):
    pattern: Pattern
    category: Category
    scope: Scope | None = None
    provider: Hostname | None = None

    def __post_init__(self) -> None:
        if self.category in DEAD_ADDRESS and self.scope not in (None, Scope.RECIPIENT):
            raise ValueError(f"the scope of {self.category} can only be recipient")


class DomainSettings(Struct, frozen=True):
    check_every: Duration = Duration.parse("6h")
    grace: Duration = Duration.parse("3d")
    dkim_zone: Hostname | None = None
    rotate_every: Duration | None = None


class TailSettings(Struct, frozen=True):
    max_per_account: Count = 5
    heartbeat: Duration = Duration(15)
    idle_timeout: Duration = Duration.parse("15m")


class WebhookSettings(Struct, frozen=True):
    allow_networks: tuple[Network, ...] = ()
    retry_schedule: tuple[Duration, ...] = _durations("5s 5m 30m 2h 5h 10h 1d")
    timeout: Duration = Duration(10)
    max_connections: Annotated[int, Meta(ge=1, le=1000)] = 10
    disable_after: Duration = Duration.parse("3d")


class GuardSettings(Struct, frozen=True):
    enabled: bool = False
    min_messages: Count = 1000
    window: Duration = Duration.parse("1d")


class RetentionSettings(Struct, frozen=True):
    bodies: Duration = Duration.parse("30d")
    records: Duration | None = None
    outbox: Duration = Duration.parse("30d")


class ProofSettings(Struct, frozen=True):
    timestamp_url: Annotated[str, Meta(pattern="^https?://[!-~]+$")] | None = None
    timestamp_root: ExistingFile | None = None
    timestamp_every: Duration = Duration(60)
    replay_every: Duration = Duration.parse("1d")

    def __repr__(self) -> str:
        return "ProofSettings(...)"  # the URL may hold a password


class LogSettings(Struct, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "text"] = "auto"


class Settings(Struct, frozen=True):
    hostname: Hostname = field(default_factory=_machine_name)
    data_dir: str = field(default_factory=lambda: platformdirs.user_data_dir("waybill"))
    database_url: str | None = None
    database_allow_fsync_off: bool = False
    secret: Annotated[str, Meta(min_length=1)] | None = None
    public_url: BaseUrl | None = None
    http: HttpSettings = HttpSettings()
    smtp: SmtpSettings = SmtpSettings()
    dns: DnsSettings = DnsSettings()
    delivery: DeliverySettings = DeliverySettings()
    destinations: dict[str, DestinationSettings] = field(default_factory=dict)
    sources: dict[str, SourceSettings] = field(default_factory=dict)
    pools: dict[str, PoolSettings] = field(default_factory=dict)
    smarthosts: dict[str, Smarthost] = field(default_factory=dict)
    rules: dict[str, RuleSettings] = field(default_factory=dict)
    warm_up: WarmUpSettings = WarmUpSettings()
    domains: DomainSettings = DomainSettings()
    tail: TailSettings = TailSettings()
    webhooks: WebhookSettings = WebhookSettings()
    guard: GuardSettings = GuardSettings()
    retention: RetentionSettings = RetentionSettings()
    proof: ProofSettings = ProofSettings()
    log: LogSettings = LogSettings()

    @property
    def bounce_domain(self) -> str:
        return self.smtp.bounce_domain or self.hostname

    def __repr__(self) -> str:
        return "Settings(...)"  # it holds secrets
