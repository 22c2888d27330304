import pytest

from tests.support.outside import outside_data


@pytest.fixture
def per_field(federation):
    """Make a started per-field branch: `per_field(3, total="sum")`."""
    return lambda leaves=2, **assigned: federation(
        leaves, current="per-field", field_primitives=assigned
    )


@pytest.fixture
def heart():
    return outside_data("heart")
