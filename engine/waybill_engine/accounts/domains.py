"""Adding sending domains, and giving them DKIM keys: new, imported or delegated."""

import re
import secrets
from functools import partial
from typing import NamedTuple
from uuid import UUID

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from waybill_engine.concurrency.workers import in_thread, share_of
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.mail import dkim
from waybill_engine.mail.dkim_import import read_private_key
from waybill_storage.accounts import domains
from waybill_storage.accounts.domains import DkimKey, Domain, delegated_names
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import new_id
from waybill_storage.ledger.chain import AccountRef

MAX_DNS_NAME = 253

_LABELS = re.compile(r"(?!-)[a-z0-9_-]{1,63}(?<!-)(\.(?!-)[a-z0-9_-]{1,63}(?<!-))*")


class KeyChoice(NamedTuple):
    """How a domain gets its key. By default it is new, and its owner publishes it."""

    selector: str | None = None
    private_key: RSAPrivateKey | None = None
    delegation: str | None = None


async def imported(account: int, domain: str, selector: str, text: str, prefix: str) -> KeyChoice:
    """An error names the field, with `prefix` before it."""
    selector = label_under(f"_domainkey.{domain}", f"{prefix}selector", selector)
    try:
        key = await in_thread(share_of(account, bulk=True), partial(read_private_key, text))
    except ValueError as error:
        raise invalid(f"{prefix}privateKey", str(error)) from None
    return KeyChoice(selector, key)


def delegated(zone: str | None, field: str) -> KeyChoice:
    if zone is None:
        raise invalid(
            field, "this server has no zone for keys; its operator sets domains.dkim_zone"
        )
    # At random, so that one account's CNAME records can never verify another's domain.
    return KeyChoice(delegation=f"wb{secrets.token_hex(5)}.{zone}")


def label_under(parent: str, field: str, text: str) -> str:
    """Read the part of a name that comes before `parent`. The whole name is taken too."""
    label = text.strip().lower().removesuffix(".").removesuffix(f".{parent}")
    label = label.removesuffix("._domainkey")
    if not _LABELS.fullmatch(label) or label == parent:
        raise invalid(field, f"must be the letters, digits and hyphens that come before .{parent}")
    if len(f"{label}.{parent}") > MAX_DNS_NAME:
        raise invalid(field, f"makes a name of more than {MAX_DNS_NAME} characters")
    return label


async def _key_for(keyring: Keyring, account: int, domain: UUID, choice: KeyChoice) -> DkimKey:
    key = choice.private_key or await in_thread(share_of(account, bulk=True), dkim.new_key)
    # At random, so that two accounts or two installations can both sign for one domain.
    selector = choice.selector or next(
        iter(delegated_names(choice.delegation)), f"wb{secrets.token_hex(4)}"
    )
    sealed = keyring.seal(b"dkim", domain, dkim.dump_key(key))
    return DkimKey(selector, dkim.public_key_text(key), sealed)


async def create(
    database: Database,
    keyring: Keyring,
    account_ref: AccountRef,
    name: str,
    choice: KeyChoice,
    return_path: str,
) -> Domain | None:
    """Add a domain with a key, unless the account has it already."""
    id = new_id()
    key = await _key_for(keyring, account_ref.number, id, choice)
    await domains.create(database, account_ref, id, name, key, choice.delegation, return_path)
    return await domains.by_id(database, account_ref.number, id)


async def rotate(
    database: Database, keyring: Keyring, account_ref: AccountRef, domain: Domain
) -> None:
    """Start a key rotation. A delegated domain's selectors take turns.

    If one is in progress its key is kept, because the record may already be published.
    """
    if domain.next_key is None:
        selector, turns = None, list(domain.delegated_names)
        if domain.key.selector in turns:
            selector = turns[(turns.index(domain.key.selector) + 1) % len(turns)]
        key = await _key_for(keyring, domain.account, domain.id, KeyChoice(selector))
        await domains.start_rotation(database, account_ref, domain, key, domain.delegation)


async def change_key(
    database: Database, keyring: Keyring, account_ref: AccountRef, domain: Domain, choice: KeyChoice
) -> None:
    """Start a rotation to an imported or delegated key, in place of any that is in progress."""
    in_use = {key.selector for key in (domain.key, domain.next_key) if key}
    if choice.delegation and in_use & domain.delegated_names.keys():
        return
    zone = (choice.delegation or "").partition(".")[2]
    if (
        zone and zone == (domain.delegation or "").partition(".")[2]
    ):  # its CNAME records still stand
        last = domain.old_key and domain.old_key[0]
        free = next(selector for selector in domain.delegated_names if selector != last)
        choice = KeyChoice(free, delegation=domain.delegation)
    elif choice.selector == domain.key.selector or choice.selector in domain.delegated_names:
        problem = "is in use, and a new key needs a selector of its own"
        raise Refusal(ErrorType.CONFLICT, problem, field="selector")
    key = await _key_for(keyring, domain.account, domain.id, choice)
    await domains.start_rotation(
        database, account_ref, domain, key, choice.delegation or domain.delegation
    )
