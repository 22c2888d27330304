"""These tests harm their stack, so they have one of their own."""

from contextlib import closing

import pytest

from fedgrove_local.background import background_stack
from tests.faults.cluster import SERVERS, SERVICES, Cluster
from tests.faults.gates import Gates
from tests.faults.proxy import Proxy

SETTINGS = {"FEDGROVE_ORPHAN_SCAN_S": "1", "FEDGROVE_LEASE_S": "3"}


@pytest.fixture(scope="package")
def stack():
    with background_stack(env=SETTINGS) as running:
        yield running


@pytest.fixture
def cluster(stack):
    with closing(Cluster(stack, **SETTINGS)) as made:
        yield made
    for name in (*SERVERS, *SERVICES):
        made.await_return(name)


@pytest.fixture
def front(stack):
    """A proxy for leaves to connect through."""
    with closing(Proxy(stack.access.url)) as proxy:
        yield proxy


@pytest.fixture
def gates(stack):
    with closing(Gates(stack)) as made:
        yield made
