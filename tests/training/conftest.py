import pytest


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="the torch extra is not installed")
