"""Erasing a recipient: first their waiting mail is cancelled, then the record is blanked.

Each erasure is also kept in a file, as a MAC of the address, so that a restore cannot undo it.
"""

import os
import unicodedata
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from uuid import UUID

import structlog
import trio

from waybill_engine.delivery import ledger_entries
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.scheduler.recovery import write_all
from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import new_id
from waybill_storage.ledger import erasure
from waybill_storage.ledger.chain import AccountRef, Detail
from waybill_storage.ledger.erasure import KeptErasure
from waybill_storage.ledger.writer import Ledger

log = structlog.get_logger()

ATTEMPT_WAIT_SECONDS = 15  # for attempts in progress, whose outcomes will name the address


class ErasureCounts(NamedTuple):
    messages: int
    events: int


def spellings(address: str) -> list[str]:
    local, _, domain = address.rpartition("@")
    labels = domain.split(".")
    with suppress(UnicodeError):
        labels = [a[4:].encode().decode("punycode") if a[:4] == "xn--" else a for a in labels]
    return list(dict.fromkeys([address, f"{local}@{'.'.join(labels)}"]))


def mentions(address: str, text: str) -> bool:
    """Tell whether a text holds the address, in any case, percent-encoded or in Unicode."""
    forms = (unicodedata.normalize("NFC", t.lower()) for t in (text, unquote(unquote(text))))
    return any(spelling in form for form in forms for spelling in spellings(address))


class Eraser:
    def __init__(
        self, database: Database, ledger: Ledger, keyring: Keyring, data_directory: Path
    ) -> None:
        self._database = database
        self._ledger = ledger
        self._keyring = keyring
        self._file = data_directory / "erasures.txt"
        self._resampling = trio.Lock()  # it may read tables that all accounts share

    def _mac(self, account_ref: AccountRef, address: str) -> bytes:
        subject = f"{account_ref.id} {address}".encode()
        return self._keyring.derive(self._keyring.versions[0], b"erasure", subject)[:16]

    async def erase(self, account_ref: AccountRef, address: str, by: Detail) -> ErasureCounts:
        """`address` is in the form of a key. `by` says who asked."""
        counts = await self._erase(account_ref, address, by)
        if any(counts):
            kept = KeptErasure(new_id(), account_ref.number, self._mac(account_ref, address))
            await erasure.keep(self._database, [kept])
            await trio.to_thread.run_sync(self._append, [kept])
        return counts

    async def _erase(self, account_ref: AccountRef, address: str, by: Detail) -> ErasureCounts:
        database, deadline, pause = self._database, trio.current_time() + ATTEMPT_WAIT_SECONDS, 0.0
        while ids := await erasure.unsettled(database, account_ref.number, address):
            if trio.current_time() > deadline:
                problem = (
                    "A message to this address is being sent. Nothing is erased yet; try again."
                )
                raise Refusal(ErrorType.CONFLICT, problem)
            await trio.sleep(pause)
            detail, pause = {"reason": "erased"}, 0.2
            withdrawn = (
                ledger_entries.withdrawn(account_ref, id, "rejected", detail) for id in ids
            )
            await write_all(self._ledger, withdrawn)
        total, traces = ErasureCounts(0, 0), set(spellings(address))
        erase_some = partial(erasure.erase_some, database, account_ref, address, by)
        while any((some := await erase_some(partial(mentions, address)))[:2]):
            total = ErasureCounts(total.messages + some[0], total.events + some[1])
            traces |= some[2]
        if any(total):
            async with self._resampling:
                await erasure.resample(database, traces)
        return total

    async def reconcile(self) -> int:
        """Copy other nodes' erasures to the file, and apply those that the database has lost.

        Return how many were applied again.
        """
        on_file = await trio.to_thread.run_sync(self._read)  # first: the database is written first
        stored = set(await erasure.kept(self._database))
        if missing := sorted(stored - on_file):
            await trio.to_thread.run_sync(self._append, missing)
        lost, applied = on_file - stored, 0
        for number in sorted({each.account for each in lost}):
            if account := await accounts.by_number(self._database, number):
                own = [each for each in lost if each.account == number]
                applied += await self._apply_again(account.ref, own)
        return applied

    async def _apply_again(self, account_ref: AccountRef, lost: list[KeptErasure]) -> int:
        macs, applied = {each.address_mac for each in lost}, 0
        async for address in erasure.addresses(self._database, account_ref.number):
            if self._mac(account_ref, address) in macs:
                applied += any(await self._erase(account_ref, address, {"by": "restore"}))
        await erasure.keep(self._database, lost)
        log.warning("erasures.applied_again", account=account_ref.id, recipients=applied)
        return applied

    def _read(self) -> set[KeptErasure]:
        found = set()
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            for line in file:
                with suppress(ValueError):  # cut by a crash
                    id, account, mac = line.decode().split()
                    found.add(KeptErasure(UUID(id), int(account), bytes.fromhex(mac)))
        return found

    def _append(self, erasures: list[KeptErasure]) -> None:
        with self._file.open("a") as file:
            file.write("".join(f"\n{id} {account} {mac.hex()}" for id, account, mac in erasures))
            file.flush()
            os.fsync(file)
