from concurrent.futures import ThreadPoolExecutor

import branchkey
import pytest


@pytest.fixture
def per_field(federation):
    def make(leaves=2, quorum=None, **operations):
        return federation(
            leaves,
            current="per-field",
            files_per_aggregation=quorum or leaves,
            field_primitives=operations,
        )

    return make


@pytest.fixture
def meanwhile():
    """Start a call in a thread: `meanwhile(client.sum, values).result()`."""
    with ThreadPoolExecutor(16) as threads:
        yield threads.submit


@pytest.fixture
def published(tmp_path):
    def connect(leaf):
        return branchkey.Client(
            credentials=branchkey.Credentials.from_dict(leaf.credentials),
            api_config=branchkey.APIConfig(host=leaf.credentials["url"], ssl=False),
            output_dir=str(tmp_path / leaf.id),
        )

    return connect
