import json
from importlib.resources import files

import pytest
import trio

from waybill_engine.delivery import ledger_entries
from waybill_engine.failures.outcomes import Outcome
from waybill_engine.scheduler import recovery
from waybill_storage.db.errors import StorageError
from waybill_storage.db.migrate import migrate, migrations
from waybill_storage.ids import new_id
from waybill_storage.ledger import verify, writer
from waybill_storage.ledger.writer import Ledger
from waybill_storage.queue import claims


def conclusion(attempt, outcome, code):
    detail = {"code": code, "transcript": []}
    return ledger_entries.concluded(
        attempt,
        outcome,
        detail,
        address="a@example.org",
        otherwise=lambda: ledger_entries.concluded(attempt, outcome, detail, late=True),
    )


def last_detail(waybill):
    return json.loads(waybill.record.events[-1].detail)


async def test_each_migration_is_applied_once(open_books):
    async with open_books() as books:
        applied = await books.database.value("select array_agg(number order by 1) from migrations")
        assert sorted(applied) == list(migrations()) == list(range(1, len(applied) + 1))
        assert await migrate(books.database) == []


async def test_a_bad_entry_fails_alone(open_books):
    async with open_books() as books:
        batch = [books.entry(), books.entry(), books.spoiled_entry(), books.entry()]
        tickets = [books.ledger.submit(entry) for entry in batch]
        with pytest.raises(StorageError):
            await tickets.pop(2).committed()
        assert [await ticket.committed() for ticket in tickets] == [{}, {}, {}]
        assert await books.database.value("select count(*) from queue") == 3
        assert await books.verified_events() == 5


async def test_a_repeated_batch_writes_nothing_and_gets_the_same_answer(open_books):
    async with open_books() as books:
        first, second = books.entry(idempotency_key="k"), books.entry(idempotency_key="k")
        sql, arguments = writer.statement(new_id(), 1, [first, second])
        answers = [await books.database.value(sql, *arguments) for _ in range(2)]
        assert answers == [f'{{"{second.messages[0].id}": "repeated"}}'] * 2
        assert await books.database.value("select count(message) from events") == 1


async def test_a_running_writer_survives_a_migration_that_adds_a_field(open_books, database):
    text = (files("waybill_storage") / "functions" / "ledger.sql").read_text("utf-8")
    field = "    messages_pool text[]"
    grown = text.replace(field, f"    messages_read_at timestamptz[] default '{{}}',\n{field}")
    assert grown != text
    async with open_books() as books:
        before = await books.accept()
        database.query(f"drop function write_entries; {grown}")
        after = await books.accept()
        assert await books.story(before) == await books.story(after) == ("queued", ["accepted"])


async def test_writers_that_race_leave_one_gapless_chain(open_books, monkeypatch):
    monkeypatch.setattr(verify, "EVENTS_PER_QUERY", 7)

    async def write(ledger):
        for _ in range(20):
            await ledger.write(books.entry())

    async with open_books() as books, trio.open_nursery() as running:
        async with trio.open_nursery() as writing:
            for _ in range(3):
                running.start_soon((ledger := Ledger(books.database)).run)
                writing.start_soon(write, ledger)
        running.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            assert await books.verified_events() == 62


@pytest.mark.parametrize(
    "statement", ["update events set type = 'x'", "delete from events", "truncate events"]
)
async def test_events_cannot_be_changed(open_books, statement):
    async with open_books() as books:
        with pytest.raises(StorageError, match="append-only"):
            await books.database.fetch(statement)


async def test_recovery_releases_a_bare_claim_in_silence_and_closes_an_open_attempt(open_books):
    async with open_books() as books:
        bare, opened = await books.accept(), await books.accept()
        node = await books.claim(lease=0)
        await books.ledger.write(
            ledger_entries.attempted(
                ledger_entries.AttemptId(books.account_ref, opened, node, 1), {}
            )
        )
        await recovery.recover_dead_nodes(books.database, books.ledger)
        assert await books.story(bare) == ("queued", ["accepted"])
        assert await books.story(opened) == ("queued", ["accepted", "attempted", "deferred"])
        assert last_detail(await books.waybill(opened))["outcome"] == "unknown"
        assert await books.database.value("select count(*) from queue where node is null") == 2
        assert await books.database.value("select count(*) from nodes") == 0


@pytest.mark.parametrize(
    ("outcome", "code", "status"),
    [(Outcome("delivered"), 250, "delivered"), (Outcome("bounced", suppress=True), 550, "queued")],
)
async def test_a_late_outcome_is_recorded_and_only_a_2xx_counts(open_books, outcome, code, status):
    async with open_books() as books:
        id = await books.accept()
        attempt = ledger_entries.AttemptId(books.account_ref, id, await books.claim(lease=0), 1)
        await books.ledger.write(ledger_entries.attempted(attempt, {}))
        await recovery.recover_dead_nodes(books.database, books.ledger)
        books.ledger.submit(conclusion(attempt, outcome, code))
        await books.ledger.flush()
        assert await books.story(id) == (
            status,
            ["accepted", "attempted", "deferred", outcome.type],
        )
        waybill = await books.waybill(id)
        assert last_detail(waybill)["late"] is True
        assert (waybill.record.waiting is None) == (status == "delivered")
        assert await books.database.value("select count(*) from suppressions") == 0


async def test_changes_of_one_batch_are_applied_in_the_order_of_their_events(open_books):
    async with open_books() as books:
        id = await books.accept()
        first = ledger_entries.AttemptId(books.account_ref, id, await books.claim(lease=0), 1)
        await books.ledger.write(ledger_entries.attempted(first, {}))
        await recovery.recover_dead_nodes(books.database, books.ledger)
        second = ledger_entries.AttemptId(books.account_ref, id, await books.claim(), 2)

        books.ledger.submit(ledger_entries.concluded(first, Outcome("delivered"), {}, late=True))
        await books.ledger.write(ledger_entries.attempted(second, {}))

        events = ["accepted", "attempted", "deferred", "delivered"]
        assert await books.story(id) == ("delivered", events)


async def test_a_withdrawn_message_cannot_be_attempted(open_books):
    async with open_books() as books:
        id = await books.accept()
        attempt = ledger_entries.AttemptId(books.account_ref, id, await books.claim(), 1)
        await books.ledger.write(ledger_entries.withdrawn(books.account_ref, id, "rejected", {}))
        opening = ledger_entries.attempted(attempt, {})
        assert opening.changes[0].id in await books.ledger.write(opening)
        assert await books.story(id) == ("rejected", ["accepted", "rejected"])


async def test_a_claim_that_arrives_after_its_node_gave_up_on_it_takes_nothing(open_books):
    async with open_books() as books:
        await books.accept()
        wanted = dict.fromkeys(await claims.lanes(books.database), 1)
        node = await books.claim()
        await claims.release(books.database, node, epoch=1, keep=[])
        assert (await claims.claim(books.database, node, 0, wanted))[0] == []
        assert len((await claims.claim(books.database, node, 1, wanted))[0]) == 1
