"""Finds the data sets that the project may not hold."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("FEDGROVE_TEST_DATA", Path(__file__).parents[3] / "shared/data"))


def outside_data(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in the folder that FEDGROVE_TEST_DATA names")
    return DATA / name
