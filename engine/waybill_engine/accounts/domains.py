"""Sending domains: their keys, the records to publish, and checking those in DNS."""

import re
import secrets
from typing import Literal, NamedTuple
from uuid import UUID

import trio

from waybill_engine.mail import dkim
from waybill_engine.net.resolver import Resolver
from waybill_storage.accounts import domains
from waybill_storage.accounts.domains import DkimKey, Domain
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import new_id
from waybill_storage.ledger.chain import AccountRef

RecordKind = Literal["dkim", "spf", "dmarc"]


class DomainRecord(NamedTuple):
    kind: RecordKind
    name: str
    value: str
    upcoming: bool = False  # for a rotation's new key, which does not sign yet

    @property
    def required(self) -> bool:
        return self.kind == "dkim" and not self.upcoming


class DomainCheck(NamedTuple):
    record: DomainRecord
    status: Literal["pass", "fail", "not_found"]
    detail: str
    conclusive: bool = True


async def new_dkim_key(keyring: Keyring, domain: UUID) -> DkimKey:
    key = await trio.to_thread.run_sync(dkim.new_key)
    # At random, so that two accounts or two installations can both sign for one domain.
    selector = f"wb{secrets.token_hex(4)}"
    return DkimKey(
        selector, dkim.public_key_text(key), keyring.seal(b"dkim", domain, dkim.dump_key(key))
    )


async def create(
    database: Database, keyring: Keyring, account_ref: AccountRef, name: str
) -> Domain | None:
    """Add a domain with a key of its own, unless the account has it already."""
    id = new_id()
    await domains.create(database, account_ref, id, name, await new_dkim_key(keyring, id))
    return await domains.by_id(database, account_ref.number, id)


async def rotate(
    database: Database, keyring: Keyring, account_ref: AccountRef, domain: Domain
) -> None:
    """Start a key rotation.

    If one is in progress its key is kept, because the record may already be published.
    """
    if domain.next_key is None:
        key = await new_dkim_key(keyring, domain.id)
        await domains.start_rotation(database, account_ref, domain, key)


def dkim_record(domain: str, key: DkimKey) -> DomainRecord:
    return DomainRecord(
        "dkim", f"{key.selector}._domainkey.{domain}", f"v=DKIM1; k=rsa; p={key.public_key}"
    )


def records(domain: Domain, hostname: str) -> list[DomainRecord]:
    keys = [dkim_record(domain.name, domain.key)]
    if domain.next_key:
        keys.append(dkim_record(domain.name, domain.next_key)._replace(upcoming=True))
    return [
        *keys,
        DomainRecord("spf", domain.name, f"v=spf1 a:{hostname} ~all"),
        DomainRecord("dmarc", f"_dmarc.{domain.name}", "v=DMARC1; p=none"),
    ]


async def verify(
    database: Database, resolver: Resolver, account_ref: AccountRef, domain: Domain, hostname: str
) -> tuple[bool, list[DomainCheck]]:
    """Check the domain's DNS records, and store whether it is verified.

    Only DKIM decides that, and a failed look-up leaves the status as it was.
    """
    checks = [await check(resolver, record) for record in records(domain, hostname)]
    if domain.next_key and checks[1].status == "pass":
        await domains.finish_rotation(database, account_ref, domain, domain.next_key)
        domain = domain._replace(key=domain.next_key, next_key=None)
        checks[:2] = [checks[1]._replace(record=dkim_record(domain.name, domain.key))]
    signing = checks[0]
    verified = signing.status == "pass" if signing.conclusive else domain.verified_at is not None
    await domains.note_check(database, account_ref, domain, verified=verified)
    return verified, checks


async def check(resolver: Resolver, record: DomainRecord) -> DomainCheck:
    answer = await resolver.ask(record.name, "TXT")
    if answer.failure:
        return DomainCheck(record, "fail", f"Cannot tell: {answer.failure}.", conclusive=False)
    if record.kind == "dkim":
        found = [key for text in answer.texts if (key := _dkim_key(text)) is not None]
    else:
        version = record.value.split()[0].rstrip(";").lower()
        found = [text for text in answer.texts if text.lower().replace(" ", "").startswith(version)]
    label = record.kind.upper()
    if not found:
        return DomainCheck(record, "not_found", f"There is no {label} record at {record.name}.")
    if record.kind == "dkim" and _dkim_key(record.value) not in found:
        return DomainCheck(
            record, "fail", f"The record at {record.name} holds another key, or part of ours."
        )
    if record.kind != "dkim" and len(found) > 1:
        return DomainCheck(
            record, "fail", f"{record.name} has {len(found)} {label} records; merge them."
        )
    return DomainCheck(record, "pass", f"{label} is published at {record.name}.")


def _dkim_key(text: str) -> str | None:
    match = re.search(r"(?:^|;)p=([^;]*)", "".join(text.split()))
    return match[1] if match else None
