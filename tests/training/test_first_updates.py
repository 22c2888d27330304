"""A first update that says nothing of its model, on a branch with no deadline."""

import pytest

from fedgrove import StaleUpdateWarning
from tests.training.sites import model, values


def test_it_is_left_out_once_the_others_have_trained_on(federation):
    first, second, slow = federation(3, files_per_aggregation=2).clients()
    values([first, second], 1, 1)
    values([first, second], 2, 2)
    with pytest.warns(StaleUpdateWarning):
        assert slow.exchange(model(100), 1, timeout=60) == [2]
    assert values([first, slow], 3, 5) == 4


def test_it_counts_while_every_round_is_of_first_updates(federation):
    clients = federation(6, files_per_aggregation=2).clients()
    assert [values(clients[n : n + 2], n, n + 2) for n in (0, 2, 4)] == [1, 3, 5]
