"""The console's files are served from their folders, and nothing else is."""

import re
from pathlib import Path
from urllib.parse import urljoin

import pytest

import waybill_api
from waybill_api.http.routes import console
from waybill_api.http.server import create_app

CONSOLE = Path(waybill_api.__file__).parent / "console"


@pytest.fixture
def client():
    return create_app(None, [console.resource]).test_client()


async def test_every_module_is_reached_from_app_js_and_is_served(client):
    waiting, served = {"/console/app.js"}, set()
    while waiting:
        path = waiting.pop()
        response = await client.get(path)
        assert (response.status_code, response.mimetype) == (200, "text/javascript"), path
        assert "script-src 'self'" in response.headers["Content-Security-Policy"]
        served.add(path)
        imports = re.findall(r'^import [^;]* from "(.*)";', await response.get_data(True), re.M)
        waiting |= {urljoin(path, target) for target in imports} - served

    assert served == {f"/console/{file.relative_to(CONSOLE)}" for file in CONSOLE.rglob("*.js")}


@pytest.mark.parametrize(
    "path", ["lib", "lib/missing.js", "lib/more/api.js", "package.json", "../services.py"]
)
async def test_any_other_path_is_not_found(client, path):
    assert (await client.get(f"/console/{path}")).status_code == 404
