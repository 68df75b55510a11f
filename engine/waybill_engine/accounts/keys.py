"""Making API keys. One that is made with another key can do no more than that one."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from waybill_engine.config.units import Duration, parse_time
from waybill_engine.errors import ErrorType, Refusal, checked_name, invalid, quoted
from waybill_engine.mail.addresses import normal_domain
from waybill_storage.accounts import api_keys, domains, streams
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.api_keys import SCOPES, Key
from waybill_storage.db.connection import Statements
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import now, parse_id, show_time
from waybill_storage.messages.ties import UNTIED, Ties

MAX_KEYS = 1000  # that an account may have in use

_SES = b"ses"


class KeyRequest(NamedTuple):
    """As it was typed. What is None is taken from the key that asks, or else is not limited."""

    name: str
    scopes: Sequence[str] | None = None
    streams: Sequence[str] | None = None
    domains: Sequence[str] | None = None
    expires_at: str | None = None


async def issue(
    database: Statements,
    account: Account,
    wanted: KeyRequest,
    by: Key | None = None,
    seal_secret: Callable[[UUID], bytes] | None = None,
) -> tuple[Key, str]:
    """Make a key, and return it with its token."""
    name, allowed = checked_name(wanted.name, "name"), by.ties if by else UNTIED
    scopes, expires_at = _scopes(wanted.scopes, by), _expiry(wanted.expires_at, by)
    ties = Ties(
        await _streams(database, account, wanted.streams, allowed),
        await _domains(database, account, wanted.domains, allowed),
    )
    if by and await api_keys.count_usable(database, account.number) >= MAX_KEYS:
        raise Refusal(ErrorType.KEY_LIMIT, f"An account may have {MAX_KEYS} keys. Revoke some.")
    return await api_keys.create(database, account, name, scopes, ties, expires_at, by, seal_secret)


async def issue_for_ses(
    database: Statements, keyring: Keyring, account: Account, wanted: KeyRequest, by: Key | None
) -> tuple[Key, str, str]:
    """Make a key that only sends, and return it with its access key id and its secret."""
    if wanted.scopes and list(wanted.scopes) != ["emails:send"]:
        raise invalid("scopes", "SES credentials can only have emails:send")
    secret = secrets.token_hex(20)
    key, access_key_id = await issue(
        database,
        account,
        wanted._replace(scopes=["emails:send"]),
        by,
        lambda id: keyring.seal(_SES, id, secret.encode()),
    )
    return key, access_key_id, secret


def ses_secret(keyring: Keyring, key: Key) -> str:
    return keyring.open(_SES, key.id, key.sealed_secret or b"").decode()


def warnings_for(key: Key) -> list[str]:
    reveals = any(scope.startswith("webhooks:") for scope in key.scopes)
    warnings = [api_keys.WEBHOOK_SCOPES_NOTE] if reveals else []
    if key.expires_at and key.expires_at - key.created_at < timedelta(hours=1):
        warnings.append('This key expires within an hour. In a duration, "m" means minutes.')
    return warnings


def _beyond(field: str, what: str) -> Refusal:
    return Refusal(ErrorType.FORBIDDEN, f"this key cannot give {what}", field=field)


def _cleaned(field: str, given: Sequence[str]) -> list[str]:
    if not given:  # it could mean none, or all
        raise invalid(field, "must not be empty; name at least one, or leave it out")
    return [each.strip() for each in given]


def _scopes(given: Sequence[str] | None, by: Key | None) -> list[str]:
    if given is None:
        return by.scopes if by else list(SCOPES)
    scopes = sorted({scope.lower() for scope in _cleaned("scopes", given)})
    for scope in scopes:
        if scope not in SCOPES:
            raise invalid("scopes", f"{quoted(scope)} is not one of {', '.join(SCOPES)}")
        if by and not by.has(scope):
            raise _beyond("scopes", f"{scope}, which it lacks")
    return scopes


async def _streams(
    database: Statements, account: Account, given: Sequence[str] | None, allowed: Ties
) -> list[str] | None:
    if given is None:
        return allowed.streams
    own = await streams.every(database, account.number)
    slugs = set()
    for text in _cleaned("streams", given):
        id = parse_id("str", text)
        slug = next((each.slug for each in own if id == each.id or text.lower() == each.slug), None)
        if not allowed.has_stream(slug):
            raise _beyond("streams", f"the stream {quoted(text)}, to which it is not tied")
        if slug is None:
            problem = f"this account has no stream {quoted(text)}"
            raise Refusal(ErrorType.UNKNOWN_STREAM, problem, field="streams")
        slugs.add(slug)
    return sorted(slugs)


async def _domains(
    database: Statements, account: Account, given: Sequence[str] | None, allowed: Ties
) -> list[str] | None:
    if given is None:
        return allowed.domains
    names = set()
    for text in _cleaned("domains", given):
        domain = None
        if id := parse_id("dom", text):
            domain = await domains.by_id(database, account.number, id)
        else:
            with suppress(ValueError):
                domain = await domains.by_name(database, account.number, normal_domain(text))
        if not allowed.has_domain(domain.name if domain else None):
            raise _beyond("domains", f"the domain {quoted(text)}, to which it is not tied")
        if domain is None:
            raise invalid("domains", f"this account has no domain {quoted(text)}; add it first")
        names.add(domain.name)
    return sorted(names)


def _expiry(text: str | None, by: Key | None) -> datetime | None:
    latest = by.expires_at if by else None
    if text is None:
        return latest
    try:
        moment = now() + timedelta(seconds=Duration.parse(text))
    except ValueError:
        try:
            moment = parse_time(text)
        except ValueError as error:
            raise invalid("expiresAt", f'{error}; a duration like "90d" also works') from None
    if moment <= now():
        raise invalid("expiresAt", "has already passed")
    if latest and moment > latest:
        raise _beyond("expiresAt", f"time after its own expiry, {show_time(latest)}")
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)
