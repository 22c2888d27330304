"""Drives several of the SDK's clients through a round."""

import numpy as np

from tests.support.federation import in_parallel


def model(*values, dtype=np.float32):
    return [np.array(values, dtype)]


def together(clients, models, weightings=None, **options):
    """Exchange a model from each client, and return the result that all of them got."""

    def exchange(client, weights, weighting):
        result = client.exchange(weights, weighting, timeout=60, **options)
        assert not client.last_result.stale
        return result

    first, *others = in_parallel(exchange, clients, models, weightings or [1] * len(clients))
    for other in others:
        np.testing.assert_equal(other, first)
    return first


def values(clients, *sent, **options):
    """Exchange one number from each client, and return the result's."""
    return float(together(clients, [model(value) for value in sent], **options)[0][0])


def fedopt(name, learning_rate, **settings):
    optimizer = {"name": name, "learning_rate": learning_rate, **settings}
    return {"current": "fedopt", "server_optimizer": optimizer}


def repace(operator, branch, **settings):
    operator.set_run(branch.id, "pause")
    operator.pace(branch.id, **settings)
    operator.set_run(branch.id, "start")
