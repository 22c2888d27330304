"""Made-up users for a small matrix factorisation."""

import numpy as np

from fedgrove import recon

ITEMS, FACTORS = 30, 4


def factorization(**options):
    return recon.MatrixFactorization(ITEMS, FACTORS, **{"biases": True, "offset": 3.0} | options)


def users(count, seed=0):
    """Users with unequal numbers of ratings, some of them of the same item."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(8, 25, count)
    return [
        recon.in_batches(rng.integers(ITEMS, size=n), rng.uniform(1, 5, n).astype(np.float32), 3)
        for n in sizes
    ]


def run(process, clients, rounds, state=None):
    state = state or process.initialize()
    for _ in range(rounds):
        state, _ = process.next(state, clients)
    return state
