"""Signing and pruning a real chain, with no node to set the pace."""

from datetime import timedelta

import pytest

from waybill_engine.admin.erasure import Eraser
from waybill_engine.delivery import ledger_entries
from waybill_engine.proof.checkpoint_file import CheckpointFile
from waybill_engine.proof.checkpointer import ChainBroken, Checkpointer
from waybill_engine.proof.pruning import prune_all
from waybill_storage.db.errors import StorageError
from waybill_storage.db.keyring import Keyring, rewrapping, unlock
from waybill_storage.ids import now
from waybill_storage.ledger import checkpoints, erasure, events
from waybill_storage.ledger.chain import new_event

KEYRING = Keyring({1: b"k" * 32})


async def grow(books, count):
    batch = [new_event(books.account_ref, "queue.flushed", {}) for _ in range(count)]
    await events.append(books.database, batch)


async def reject(books, id, **detail):
    await books.ledger.write(ledger_entries.withdrawn(books.account_ref, id, "rejected", detail))


async def erase(books, directory, address):
    eraser = Eraser(books.database, books.ledger, KEYRING, directory)
    return await eraser.erase(books.account_ref, address, {"by": "command"})


async def prune(books, checkpointer):
    await prune_all(books.database, checkpointer, lambda _: now() + timedelta(seconds=1))


async def signed(books, checkpointer, directory):
    stored = await checkpoints.page(books.database, books.account_ref.number, 0, 100)
    assert stored == list(CheckpointFile(directory, checkpointer.keys).read(books.account_ref.id))
    return [checkpoint.seq for checkpoint in stored]


async def test_every_thousandth_event_is_signed_in_the_database_and_the_file(open_books, tmp_path):
    async with open_books() as books:
        checkpointer = Checkpointer(books.database, KEYRING, tmp_path)
        await checkpointer.sign(books.account_ref)
        await grow(books, 2500)
        await checkpointer.sign(books.account_ref)
        assert await signed(books, checkpointer, tmp_path) == [2, 1000, 2000, 2502]


async def test_pruning_stops_at_waiting_mail_and_trims_the_file(open_books, tmp_path):
    async with open_books() as books:
        checkpointer = Checkpointer(books.database, KEYRING, tmp_path)
        await grow(books, 4100)
        stop = await checkpointer.sign(books.account_ref)
        waiting = await books.accept()
        last = await checkpointer.sign(books.account_ref)
        await prune(books, checkpointer)

        assert await books.story(waiting) == ("queued", ["accepted"])
        assert await books.database.value("select min(seq) from events") == stop.seq + 1
        assert await signed(books, checkpointer, tmp_path) == [stop.seq, last.seq]
        assert await checkpointer.verify(books.account_ref) == (2, None)


async def test_erasure_finds_the_events_that_outlive_a_pruned_message(
    open_books, database, tmp_path
):
    async with open_books() as books:
        checkpointer = Checkpointer(books.database, KEYRING, tmp_path)
        id = await books.accept(to="ann@example.org")
        await checkpointer.sign(books.account_ref)
        await reject(books, id, response="<ann@example.org> is unknown")
        await prune(books, checkpointer)
        assert database.value("select count(*) from messages") == 0

        assert await erase(books, tmp_path, "ann@example.org") == (0, 1)
        assert "ann@example.org" not in database.dump()
        assert (await checkpointer.verify(books.account_ref)).fault is None


async def test_pruning_leaves_nothing_of_a_message_erased_or_not(open_books, database, tmp_path):
    async with open_books() as books:
        checkpointer = Checkpointer(books.database, KEYRING, tmp_path)
        ids = [await books.accept(to=f"{name}@example.org", tags=["t"]) for name in "ab"]
        await checkpointer.sign(books.account_ref)
        await reject(books, ids[0])
        await erase(books, tmp_path, "b@example.org")
        await prune(books, checkpointer)
        await checkpointer.sign(books.account_ref)
        await prune(books, checkpointer)

        for table in "messages statuses headers bodies labels erased_groups remnants".split():
            assert database.query(f"select from {table}") == [], table


async def test_damage_is_never_pruned_away(open_books, database, tmp_path):
    async with open_books() as books:
        checkpointer = Checkpointer(books.database, KEYRING, tmp_path)
        await checkpointer.sign(books.account_ref)
        database.query("update events set detail = '{}' where seq = 2", triggers=False)
        await prune(books, checkpointer)
        assert (await checkpointer.verify(books.account_ref)).fault.seq == 2


async def test_a_forged_checkpoint_stops_signing_until_it_is_abandoned(open_books, tmp_path):
    async with open_books() as books:
        await Checkpointer(books.database, Keyring({1: b"x" * 32}), tmp_path).sign(
            books.account_ref
        )
        checkpointer = Checkpointer(books.database, KEYRING, tmp_path)
        with pytest.raises(ChainBroken, match="not ours"):
            await checkpointer.sign(books.account_ref)
        assert await checkpointer.accept_restore(books.account_ref) == 1
        assert await checkpointer.verify(books.account_ref) == (3, None)


async def test_an_account_larger_than_a_batch_is_emptied(open_books, database):
    async with open_books() as books:
        await grow(books, erasure.ROWS + 1)
        await erasure.empty_account(books.database, books.account_ref.number)
        assert database.value("select count(*) from events") == 0


async def test_an_interrupted_rotation_leaves_both_secrets_working(open_books):
    async with open_books() as books:

        async def key(secret):
            return (await unlock(books.database, secret)).derive(1, b"test")

        first = await key("one")
        for old, new in [("one", "two"), ("two", "three")]:
            with pytest.raises(InterruptedError):
                async with rewrapping(books.database, old, new):
                    raise InterruptedError
            assert await key(old) == await key(new) == first
        async with rewrapping(books.database, "three", "four"):
            pass
        assert await key("four") == first
        for retired in ("two", "three"):
            with pytest.raises(StorageError):
                await key(retired)
