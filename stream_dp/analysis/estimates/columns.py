"""What the filters have in common: arrays with a column for each series, and normal beliefs about those series."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.noise.noisy import Floats

Flags = NDArray[np.bool_]
Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Belief:
    mean: Floats
    variance: Floats

    def __getitem__(self, index: Any) -> Belief:
        return Belief(self.mean[index], self.variance[index])


def mixed(weights: Floats, means: Floats, variances: Floats) -> Belief:
    """The mean and variance of a mixture that has a row for each component."""
    mean = (weights * means).sum(axis=0)
    return Belief(mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0))


def moved(array: Floats, sources: Positions, new: Floats | float = 0.0) -> Floats:
    """The columns at `sources`. Where that is -1, a column of `new`."""
    padding = np.broadcast_to(new, (*array.shape[:-1], 1))
    return np.concatenate([array, padding], axis=-1).take(sources, axis=-1)


def pooled(weights: Floats, prior: Floats, age: Floats) -> tuple[Floats, Floats]:
    """Weights that are drawn a little toward those of all the series, and the part of each that came from there.

    So a young series borrows its model from the others, and no series is bound to its model for ever.
    """
    known = age > 1
    common = (weights @ known + 2 * prior[:, 0]) / (known.sum() + 2)
    rate = np.maximum(0.4 / (age + 1), 0.01)
    borrowed = rate * (0.97 * common[:, None] + 0.03 * prior)
    weights = (1 - rate) * weights + borrowed
    return weights, borrowed / weights
