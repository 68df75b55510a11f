"""The database's clock jumps: functions on the search path stand in for PostgreSQL's own."""

from rig.sender import history
from rig.waiting import wait_for

MOVABLE_CLOCK = """
create table jump as select interval '0' as ahead;
create function public.now() returns timestamptz language sql stable
as 'select pg_catalog.now() + ahead from public.jump';
create function public.clock_timestamp() returns timestamptz language sql
as 'select pg_catalog.clock_timestamp() + ahead from public.jump';
"""


def test_a_jump_ahead_fails_nothing_and_strands_nothing(
    start_node, new_sender, database, mx, domain
):
    database.query(MOVABLE_CLOCK)
    database.query(f"alter database {database.name} set search_path = public, pg_catalog")
    node = start_node(delivery={"lease": "2s"})
    sender = new_sender(node)
    mx.script["RCPT"] = b"451 4.7.1 Greylisted"
    before = sender.attempt(f"a@{domain}")["id"]

    database.query("update jump set ahead = '6 days'")
    database.query("notify waybill, 'review'")
    wait_for(lambda: history(sender.read(before)).count("deferred") == 2, "a second deferral")
    during = sender.attempt(f"b@{domain}")["id"]
    wait_for(lambda: "clock.jumped" in node.log, "the jump to be logged")
    del mx.script["RCPT"]
    database.query("update jump set ahead = '0'")

    assert [sender.settled(id)["status"] for id in (before, during)] == ["delivered"] * 2
