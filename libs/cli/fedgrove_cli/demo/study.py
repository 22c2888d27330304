"""The demo's data and model: ten diagnoses, of which each site sees mostly a few."""

from typing import NamedTuple

import numpy as np

from fedgrove_schema.layout import Array

SITE_SIZES = (1200, 900, 700, 500, 300)
CLASSES, _FEATURES, _HIDDEN = 10, 24, 48
_BATCH, _LEARNING_RATE = 32, 0.3


class Records(NamedTuple):
    features: Array
    labels: Array


def generate(seed: int) -> tuple[list[Records], Records]:
    """Return each site's records, and a test set in which every class is equally common."""
    random = np.random.default_rng(seed)
    # Two clusters to a class, so that no straight line separates them.
    centres = random.normal(size=(CLASSES, 2, _FEATURES))

    def draw(count: int, shares: Array) -> Records:
        labels = random.choice(CLASSES, count, p=shares / shares.sum())
        features = random.normal(centres[labels, random.integers(2, size=count)], 1.2)
        return Records(features.astype(np.float32), labels)

    shares = np.array([1, 1, 1, 0.3, 0.1, 0, 0, 0, 0, 0])
    sites = [draw(size, np.roll(shares, 2 * index)) for index, size in enumerate(SITE_SIZES)]
    return sites, draw(4000, np.ones(CLASSES))


def initial_model(seed: int) -> list[Array]:
    """Return a network with one hidden layer."""
    random = np.random.default_rng(seed)
    shapes = [(_FEATURES, _HIDDEN), (_HIDDEN,), (_HIDDEN, CLASSES), (CLASSES,)]
    return [random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]


def train(model: list[Array], records: Records) -> list[Array]:
    """Return the model after one pass of SGD on the cross-entropy."""
    for start in range(0, len(records.labels), _BATCH):
        features, labels = (column[start : start + _BATCH] for column in records)
        hidden, scores = _forward(model, features)
        error = np.exp(scores - scores.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(labels)), labels] -= 1
        error /= len(labels)
        inner = (error @ model[2].T) * (hidden > 0)
        slopes = [features.T @ inner, inner.sum(axis=0), hidden.T @ error, error.sum(axis=0)]
        model = [layer - _LEARNING_RATE * slope for layer, slope in zip(model, slopes, strict=True)]
    return model


def accuracy(model: list[Array], records: Records) -> float:
    return float(np.mean(_forward(model, records.features)[1].argmax(axis=1) == records.labels))


def _forward(model: list[Array], features: Array) -> tuple[Array, Array]:
    hidden = np.maximum(features @ model[0] + model[1], 0)
    return hidden, hidden @ model[2] + model[3]
