"""The services on whole arrays, written from their formulas and sharing no code with them."""

import numpy as np


def average(stack, weightings):
    return np.average(stack, axis=0, weights=weightings)


def median(stack, weightings):
    return np.median(stack[weightings > 0], axis=0)


def trimmed_mean(fraction):
    def combine(stack, weightings):
        ordered = np.sort(stack[weightings > 0], axis=0)
        cut = int(fraction * len(ordered))
        return ordered[cut : len(ordered) - cut].mean(axis=0)

    return combine


class Plain:
    """Follows one field of a run. Subclasses give the rounds after the first a step."""

    def __init__(self, combine=average):
        self.combine, self.published, self.t = combine, None, 0

    def round(self, arrays, weightings):
        mean = self.combine(np.array(arrays, np.float64), np.array(weightings))
        self.w = mean if self.published is None else self.step(mean, self.published - mean)
        self.t += 1
        result = np.asarray(self.w).astype(arrays[0].dtype)
        self.published = result.astype(np.float64)
        return result

    def step(self, mean, g):
        return mean


class Maml(Plain):
    def step(self, mean, g):
        return self.published + 0.3 * (mean - self.published)


class Momentum(Plain):
    v = 0

    def step(self, mean, g):
        self.v = 0.9 * self.v + g
        return self.w - 0.5 * self.v


class Adagrad(Plain):
    v = 0.1

    def step(self, mean, g):
        self.v = self.v + g**2
        return self.w - 0.05 * g / np.sqrt(self.v + 1e-7)


class Adam(Plain):
    m, v, epsilon = 0, 0, 1e-7

    def second_moment(self, g):
        return 0.999 * self.v + 0.001 * g**2

    def step(self, mean, g):
        self.m, self.v = 0.9 * self.m + 0.1 * g, self.second_moment(g)
        rate = 0.05 * np.sqrt(1 - 0.999**self.t) / (1 - 0.9**self.t)
        return self.w - rate * self.m / (np.sqrt(self.v) + self.epsilon)


class Yogi(Adam):
    v, epsilon = 1e-6, 1e-3

    def second_moment(self, g):
        return self.v + 0.001 * np.sign(g**2 - self.v) * g**2
