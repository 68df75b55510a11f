import socket

from rig.postgres import Proxy
from waybill_storage.db import database as module


async def test_a_silent_host_does_not_hide_the_next(database, monkeypatch):
    monkeypatch.setattr(module, "CONNECT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent, Proxy(database) as proxy:
        url = proxy.url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},", 1)
        async with module.open_database(url) as opened:
            assert await opened.value("select 1") == 1
