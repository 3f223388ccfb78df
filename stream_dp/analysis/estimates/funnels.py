"""A funnel and its rates, from what is believed about the users whose furthest step each was."""

from __future__ import annotations

import numpy as np

from stream_dp.analysis.estimates.columns import Belief
from stream_dp.analysis.estimates.parts import Followed
from stream_dp.analysis.statistics.funnel import BASES, from_the_end
from stream_dp.privacy.noise.noisy import Floats


def reached(furthest: Belief) -> Belief:
    return Belief(from_the_end(furthest.mean), from_the_end(furthest.variance))


def followed_funnel(furthest: Followed, released: Floats) -> dict[str, Followed]:
    """What changes are judged by. For a rate, that is how many more users took the step than its prediction gives."""
    funnel = Followed(reached(furthest.belief), reached(furthest.error), from_the_end(furthest.noise), furthest.age)
    found, error = {"funnel": funnel}, funnel.error
    predicted = from_the_end(np.maximum(released - furthest.error.mean, 0) + 1e-12)
    for stat, base in BASES.items():
        rate = predicted[:, 1:] / base(predicted)
        variance, noise = (
            each[:, 1:] * (1 - 2 * rate) + rate**2 * base(each) for each in (error.variance, funnel.noise)
        )
        excess = Belief(error.mean[:, 1:] - rate * base(error.mean), variance)
        found[stat] = Followed(excess, excess, noise, furthest.age[:, 1:])
    return found
