"""What every test may use: a database of its own, in one cluster for each pytest worker."""

import gc

import pytest
from hypothesis import HealthCheck, settings

from rig.mailauth import Mailauth, why_unavailable
from rig.node import scratch_directory
from rig.postgres import empty_database
from waybill_storage.db.embedded import cluster

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_collection_finish():
    """Collect garbage as a node does: seldom, and without walking through all imported code."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 20)


@pytest.fixture(scope="session")
def cluster_directory():
    with scratch_directory() as scratch, cluster(scratch / "pg"):
        yield scratch / "pg"


@pytest.fixture
def database(cluster_directory):
    with empty_database(cluster_directory) as database:
        yield database


@pytest.fixture
def database_url(database):
    return database.url


@pytest.fixture(scope="session")
def mailauth():
    if reason := why_unavailable():
        pytest.skip(reason)
    with Mailauth() as judge:
        yield judge
