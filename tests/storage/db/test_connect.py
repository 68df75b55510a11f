"""Whatever psql can connect to, a node can."""

import socket

import pytest
import trio

from rig.postgres import Proxy, empty_database
from waybill_storage.db.database import open_database
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.db.url import parse_url


@pytest.fixture
def port(database):
    with Proxy(database) as proxy:
        yield proxy.port


async def ask(url, sql="select current_database()"):
    async with open_database(url) as pool:
        return await pool.value(sql)


@pytest.mark.parametrize(
    "url",
    [
        "postgres://waybill@localhost:{port}/{name}",
        "postgresql://waybill@127.0.0.1:{port}/{name}?connect_timeout=10&channel_binding=prefer",
        "postgresql://127.0.0.1:{port}/{name}?user=waybill&keepalives=1&keepalives_idle=30",
        "postgresql://waybill:p%40ss?word@127.0.0.1:{port}/{name}?options=-c%20work_mem%3D8MB",
        "postgresql://waybill@127.0.0.1:1,127.0.0.1:{port}/{name}?target_session_attrs=any",
        "postgresql:///{name}?host=127.0.0.1,127.0.0.1&port=1,{port}&user=waybill",
        "postgresql://waybill@127.0.0.1:{port}?database={name}",
        "postgresql://waybill:100% sure@127.0.0.1:{port}/{name}?application_name=a b&sslmode=",
        "postgresql://waybill@127.0.0.1:{port}/{name}?options=-c+work_mem=8MB&dbname=postgres",
        "host=127.0.0.1 port={port} user=waybill dbname='{name}' sslmode=prefer",
    ],
)
async def test_a_url_is_read_as_psql_reads_it(database, port, url):
    assert await ask(url.format(port=port, name=database.name)) == database.name


async def test_libpqs_variables_and_service_file_count(database, port, monkeypatch, tmp_path):
    (tmp_path / "services").write_text(f"[mail]\nhost=127.0.0.1\nport={port}\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGUSER", "waybill")
    assert await ask(f"postgresql:///{database.name}?service=mail") == database.name


async def test_any_other_parameter_is_a_setting_of_the_session(database):
    assert (
        await ask(f"{database.url}&search_path=mail,+public", "show search_path") == "mail, public"
    )
    with pytest.raises(Unavailable, match="sslmod"):
        await ask(f"{database.url}&sslmod=require")


async def test_a_url_cannot_turn_durability_off(database):
    url = f"{database.url}&synchronous_commit=off&options=-csynchronous_commit%3Doff"
    assert await ask(url, "show synchronous_commit") == "on"


def test_the_systems_roots_are_found_and_verify_the_name(monkeypatch, tmp_path):
    (roots := tmp_path / "roots.pem").touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    parameters = parse_url("postgresql://db.example.com/waybill?sslrootcert=system").parameters
    assert (parameters["sslrootcert"], parameters["sslmode"]) == (str(roots), "verify-full")


async def test_channel_binding_that_is_required_is_enforced(database):
    with pytest.raises(Unavailable, match="channel binding"):
        await ask(f"{database.url}&channel_binding=require")


@pytest.mark.parametrize(
    "url",
    [
        "mysql://user:secret@host/db",
        "postgresql://user:top@secret@host/db",
        "postgresql:///db?password=top&secret",
        "secret",
    ],
)
async def test_a_malformed_url_is_not_repeated(url):
    with pytest.raises(StorageError, match="as for psql") as raised:
        await ask(url)
    assert "secret" not in str(raised.value)


async def test_a_silent_host_does_not_hide_the_next_and_is_then_tried_last(database, port):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},127.0.0.1:{port}"
        url = f"postgresql://waybill@{hosts}/{database.name}?connect_timeout=2"
        async with open_database(url) as pool:
            for _ in range(3):
                (await pool.connect()).close()
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


async def test_callers_with_short_deadlines_also_get_past_a_silent_host(database, port):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},127.0.0.1:{port}"
        url = f"postgresql://waybill@{hosts}/{database.name}?connect_timeout=600"
        async with open_database(url) as pool:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pool.connect)
                await trio.lowlevel.wait_readable(silent)
                nursery.cancel_scope.cancel()
            assert await pool.value("select 1") == 1


async def test_a_server_that_takes_no_writes_is_refused(cluster_directory):
    with empty_database(cluster_directory) as standby:
        standby.query(f"alter database {standby.name} set default_transaction_read_only = on")
        with pytest.raises(Unavailable, match="read-only"):
            await ask(standby.url)
