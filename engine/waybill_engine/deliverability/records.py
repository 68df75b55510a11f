"""The DNS records that a sending domain should have, and the zone for delegated keys."""

from typing import Literal, NamedTuple

from waybill_engine.config.settings import Settings
from waybill_engine.mail.verp import MessageRef, make_token, read_token
from waybill_storage.accounts.domains import DkimKey, Domain
from waybill_storage.accounts.health_document import Importance, RecordKind
from waybill_storage.db.keyring import Keyring

_REPORTS = "dmarc"


class DomainRecord(NamedTuple):
    kind: RecordKind
    type: Literal["TXT", "CNAME"]
    name: str
    value: str
    importance: Importance
    description: str
    warning: str | None = None
    provisional: bool = False  # it could not be merged with what DNS has


def report_address(settings: Settings, keyring: Keyring, domain: Domain) -> str | None:
    """Return where receivers can send the domain's aggregate reports, if anything listens."""
    if not settings.smtp.inbound:
        return None
    token = make_token(keyring, MessageRef(domain.account, domain.id), _REPORTS.encode())
    return f"{_REPORTS}-{token}@{settings.bounce_domain}"


def reported_domain(keyring: Keyring, local_part: str) -> MessageRef | None:
    """Return the account and the domain's id that a report address stands for."""
    prefix, _, token = local_part.partition("-")
    return read_token(keyring, token, _REPORTS.encode()) if prefix == _REPORTS else None


def key_value(public_key: str) -> str:
    return f"v=DKIM1; k=rsa; p={public_key}"


def key_record(domain: Domain, key: DkimKey) -> DomainRecord:
    name, is_next = f"{key.selector}._domainkey.{domain.name}", key is domain.next_key
    importance: Importance = "recommended" if is_next else "required"
    description = (
        "DKIM: the next key, which takes over once this verifies. Keep the old record too."
        if is_next
        else "DKIM: lets receivers check our signature. Nothing is sent until this verifies."
    )
    if target := domain.delegated_names.get(key.selector):
        return DomainRecord("dkim", "CNAME", name, target, importance, description)
    return DomainRecord("dkim", "TXT", name, key_value(key.public_key), importance, description)


def spare_records(domain: Domain) -> list[DomainRecord]:
    in_use = {key.selector for key in (domain.key, domain.next_key) if key}
    description = "DKIM: a place for a later key, so that a rotation needs no change of yours."
    return [
        DomainRecord(
            "dkim", "CNAME", f"{own}._domainkey.{domain.name}", target, "recommended", description
        )
        for own, target in domain.delegated_names.items()
        if own not in in_use
    ]


def return_path_record(domain: Domain, settings: Settings) -> DomainRecord:
    return DomainRecord(
        "return_path",
        "CNAME",
        f"{domain.return_path}.{domain.name}",
        str(settings.bounce_domain),
        "recommended",
        "Return path: puts the envelope's sender under your domain, so that SPF aligns.",
        "The name must have no other record, and no HTTP proxy in front of it.",
    )


def records(domain: Domain, settings: Settings, keyring: Keyring) -> list[DomainRecord]:
    """Return what to publish, merged with what the last look-up found."""
    keys = [key_record(domain, key) for key in (domain.key, domain.next_key) if key]
    advice = {check.record: check for check in domain.health.checks if check.publish}
    merge = "A name may have only one such record. If there is one, replace it with this."
    to = report_address(settings, keyring, domain)
    dmarc = DomainRecord(
        "dmarc",
        "TXT",
        f"_dmarc.{domain.name}",
        "v=DMARC1; p=none" + (f"; rua=mailto:{to}" if to else ""),
        "recommended",
        "DMARC: the large mailbox providers demand a policy from bulk senders.",
        "If this domain or a parent has a DMARC record already, keep that one.",
        provisional=True,
    )
    if found := advice.get("dmarc"):
        dmarc = dmarc._replace(name=found.name, value=found.publish or "", warning=merge)
        dmarc = dmarc._replace(provisional=False)
    is_envelope = domain.name == settings.bounce_domain
    spf = DomainRecord(
        "spf",
        "TXT",
        domain.name,
        f"v=spf1 a:{settings.hostname} ~all",
        "recommended" if is_envelope else "optional",
        "SPF: names this server as a sender."
        + ("" if is_envelope else " Our envelopes do not use this name, so you can skip it."),
        "If there is an SPF record already, change that one. With two, neither is valid.",
        provisional=True,
    )
    if (found := advice.get("spf")) and found.name == domain.name:
        spf = spf._replace(value=found.publish or "", warning=merge, provisional=False)
    return_path, spares = return_path_record(domain, settings), spare_records(domain)
    # Clients rely on the places of the first three.
    own_path = [] if is_envelope or return_path.name == settings.bounce_domain else [return_path]
    return [*keys, spf, dmarc, *own_path, *spares]


def zone_records(domain: Domain) -> dict[str, str]:
    """Return the TXT records that the operator publishes for a delegated domain.

    The last key stays, for mail that it has signed. A place with no key has a revoked one.
    """
    keys = {key[0]: key[1] for key in (domain.old_key, domain.next_key, domain.key) if key}
    return {name: key_value(keys.get(own, "")) for own, name in domain.delegated_names.items()}
