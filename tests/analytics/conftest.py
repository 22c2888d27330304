import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("FEDGROVE_TEST_DATA", Path(__file__).parents[3] / "shared/data"))


@pytest.fixture
def per_field(federation):
    """Make a started per-field branch: `per_field(3, total="sum")`."""
    return lambda leaves=2, **assigned: federation(
        leaves, current="per-field", field_primitives=assigned
    )


@pytest.fixture
def heart():
    if not (DATA / "heart").is_dir():
        pytest.skip(f"The UCI heart disease files are not in {DATA / 'heart'}.")
    return DATA / "heart"
