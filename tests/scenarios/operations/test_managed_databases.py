"""A node on a database as hosting companies provide them."""

import pytest

from rig import pgbouncer
from rig.node import scratch_directory
from rig.postgres import Database
from rig.waiting import wait_for
from waybill_storage.db.embedded import cluster

pytestmark = pytest.mark.empty_database


def delivers(sender, domain):
    return sender.attempt(f"a@{domain}")["status"] == "delivered"


@pytest.mark.skipif(not pgbouncer.PROGRAM, reason="PgBouncer is not installed")
def test_mail_is_delivered_through_pgbouncer(start_node, new_sender, database, mx, domain):
    with pgbouncer.in_front_of(database) as url:
        node = start_node(database_url=url)
        assert delivers(new_sender(node), domain)  # only a notification wakes the scheduler
        assert node.stop() == 0


def test_pg_trgm_may_be_in_another_schema(start_node, new_sender, database, mx, domain):
    database.query("create schema extensions; create extension pg_trgm schema extensions")

    assert delivers(new_sender(start_node()), domain)

    assert "extensions.gin_trgm_ops" in database.value(
        "select pg_get_indexdef('messages_by_text'::regclass)"
    )
    assert not database.query("select from pg_tables where schemaname = 'extensions'")


def test_fsync_may_be_off_only_by_a_setting(new_node):
    with scratch_directory() as scratch, cluster(scratch / "pg"):
        managed = Database(scratch / "pg", "postgres")
        managed.query("alter system set fsync = off")
        managed.query("select pg_reload_conf()")
        wait_for(lambda: managed.value("show fsync") == "off", "the new setting")
        node = new_node(database_url=managed.url)

        refused = node.run("migrate", check=False)
        assert refused.returncode == 1 and "database_allow_fsync_off" in refused.stderr

        node.configure({"database_allow_fsync_off": True})
        node.start()
        key = node.run("keys", "create", "--account=test", "--json").stdout
        assert "wb_test_" in key
        assert node.stop() == 0
