"""The files in functions/ hold today's text of every function and trigger in the schema."""

from importlib.resources import files

import pytest

from waybill_storage.db.database import open_database
from waybill_storage.db.migrate import migrate

# `xmin` changes whenever a definition is replaced, even by the same text.
DEFINITIONS = """
    select p.oid::regprocedure::text, pg_get_functiondef(p.oid), p.xmin::text
    from pg_proc p
    where pronamespace = 'public'::regnamespace
      and not exists (select from pg_depend where objid = p.oid and deptype = 'e')
    union all
    select tgname || ' on ' || tgrelid::regclass, pg_get_triggerdef(oid), xmin::text
    from pg_trigger where not tgisinternal
"""


@pytest.fixture
async def migrated(database):
    async with open_database(database.url) as opened:
        await migrate(opened)
    return database


def differences(database):
    """Load the files over the schema, and name what they change, add or leave out."""
    before = {name: rest for name, *rest in database.query(DEFINITIONS)}
    for file in (files("waybill_storage") / "functions").iterdir():
        database.query(file.read_text("utf-8"))
    found = {}
    for name, text, version in database.query(DEFINITIONS):
        if name not in before:
            found[name] = "no migration creates it"
        elif text != before[name][0]:
            found[name] = "its text differs"
        elif version == before[name][1]:
            found[name] = "it is in no file"
    return found


async def test_the_files_equal_the_migrated_database(migrated):
    assert differences(migrated) == {}


async def test_each_kind_of_difference_is_noticed(migrated):
    migrated.query(
        """
        create or replace function seconds_until(due_at timestamptz) returns float8
        language sql stable return 0;
        create function extra() returns integer language sql return 1;
        drop trigger never_emptied on events;
        """
    )
    assert differences(migrated) == {
        "seconds_until(timestamp with time zone)": "its text differs",
        "extra()": "it is in no file",
        "never_emptied on events": "no migration creates it",
    }
