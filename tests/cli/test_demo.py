import numpy as np

from fedgrove_cli.demo import study
from fedgrove_cli.demo.federation import is_average


def test_the_demo_rejects_an_unweighted_mean():
    updates = [study.initial_model(seed) for seed in range(5)]
    layers = [np.array(each, np.float64) for each in zip(*updates, strict=True)]

    def mean(weights):
        return [np.average(each, axis=0, weights=weights).astype(np.float32) for each in layers]

    assert is_average(mean(study.SITE_SIZES), updates)
    assert not is_average(mean(None), updates)
