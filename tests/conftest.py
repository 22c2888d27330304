"""One real stack, with two replicas of every service, serves all tests that leave it running."""

from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from fedgrove import Operator
from fedgrove_local.background import LocalStack, background_stack
from fedgrove_local.folder import DataFolder

pytest.register_assert_rewrite("tests.support")

from tests.support.command import Command  # noqa: E402
from tests.support.federation import Federation  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# It would also draw the constants of whichever modules earlier tests happened to import.
patch.object(providers, "_get_local_constants", lambda: providers._local_constants).start()


def pytest_addoption(parser):
    parser.addoption("--stack", type=Path, help="Use the stack that runs in this data folder.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests share servers, so they go to one worker."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session")
def stack(pytestconfig):
    if folder := pytestconfig.getoption("stack"):
        yield LocalStack(DataFolder(folder))
        return
    with background_stack(arguments=["--replicas=2"]) as running:
        yield running


@pytest.fixture
def operator(stack):
    with Operator(stack.access.url, stack.access.api_key) as connected:
        yield connected


@pytest.fixture
def federation(stack):
    """Make a started branch: `federation(3, current="median")`. The quorum is every leaf."""
    made = []

    def make(leaves=2, **options):
        made.append(Federation(stack.access, leaves, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def cli(stack, tmp_path):
    return Command(tmp_path, FEDGROVE_DATA_DIR=str(stack.folder.path))


@pytest.fixture
def patient_sdk(monkeypatch):
    """The server's last answer is awaited past a timeout, however busy the machine is."""
    monkeypatch.setattr("fedgrove._http.transport._GRACE_S", 60)
