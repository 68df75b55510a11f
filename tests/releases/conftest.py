"""These tests run once for each of `rig.release.RELEASES`, with DNS and SMTP on loopback.

They reach Waybill as its users do, so they do not depend on the layout of either version's code.
Their modules leave fixtures out of the time limit, because a first build can take minutes.
"""

import pytest

from rig.dns_stub import DnsStub
from rig.release import RELEASES, build


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.commit)
def release(request):
    return build(request.param)


@pytest.fixture(scope="session")
def dns():
    with DnsStub() as stub:
        yield stub
