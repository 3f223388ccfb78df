"""95% intervals that cover both sampling and noise: for a group's mean, and for its distance from another's.

A mean's interval holds each μ for which total − μ·users could be sampling error and noise alone. That is Fieller's
interval, with the sampling variance added. Where the release has no variance, it is the largest that μ and the range
allow, which for a rate gives Wilson's interval. Two groups are combined by the method of variance estimates recovery,
which keeps each interval's skew: Newcombe's for a difference of rates, and Donner and Zou's for a ratio.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from stream_dp.analysis.comparison.groups import Groups
from stream_dp.analysis.statistics.intervals import MISS_RATE, reach
from stream_dp.privacy.noise.noisy import Floats

# An even split is called uneven once in a thousand times.
_UNEVEN = reach("gaussian", 0.001)


class Limits(NamedTuple):
    value: Floats
    low: Floats
    high: Floats

    def take(self, rows: list[int]) -> Limits:
        return Limits(*(each[rows] for each in self))


def mean_limits(groups: Groups) -> Limits:
    """The whole range, where a group's users cannot be told from none."""
    low, high = (end - groups.centre for end in groups.bounds)
    offset, users = groups.offset, np.maximum(groups.users, 1e-9)
    of_total, shared, of_users = groups.noise
    # At the mean offset + d, the variance of total − mean·users is v0 + 2·v1·d + v2·d².
    v0, v1 = of_total - 2 * shared * offset + of_users * offset**2, of_users * offset - shared
    v2 = np.full(len(users), of_users)
    z: Floats | float = reach("gaussian")
    if groups.variance is None:
        v0, v1, v2 = v0 + users * (offset - low) * (high - offset), v1 + users * ((low + high) / 2 - offset), v2 - users
    else:
        # Satterthwaite's degrees of freedom, for a variance that is both from a sample and noisy.
        sampling = users * groups.variance
        v0 = v0 + sampling
        freedom = v0**2 / (sampling**2 / np.maximum(users - 1, 1) + groups.variance_noise**2 / 2)
        z = stdtrit(np.maximum(freedom, 2), 1 - MISS_RATE / 2)
    is_known = users**2 > z**2 * of_users
    a = np.where(is_known, (users / z) ** 2 - v2, 1)
    below, above = ((v1 + sign * np.sqrt(v1**2 + a * v0)) / a for sign in (-1, 1))
    below, above = np.hypot(below, groups.pulled[0] / users), np.hypot(above, groups.pulled[1] / users)
    ends = np.where(is_known, offset - below, low), np.where(is_known, offset + above, high)
    return Limits(*(groups.centre + np.clip(each, low, high) for each in (offset, *ends)))


def difference(one: Limits, control: Limits) -> Limits:
    value = one.value - control.value
    below = np.hypot(one.value - one.low, control.high - control.value)
    above = np.hypot(one.high - one.value, control.value - control.low)
    return Limits(value, value - below, value + above)


def relative(one: Limits, control: Limits) -> Limits:
    """one/control − 1. It is NaN where the control may be 0 or less."""
    control = Limits(*(np.where(control.low > 0, each, np.nan) for each in control))
    low, high = -_largest_ratio(-one.value, -one.low, control), _largest_ratio(one.value, one.high, control)
    return Limits(one.value / control.value - 1, low - 1, high - 1)


def _largest_ratio(value: Floats, high: Floats, control: Limits) -> Floats:
    """The r at which the interval of value − r·control ends at 0."""
    end = np.where(high > 0, control.low, control.high)
    # The condition is a·r² − 2·b·r + c = 0. Each root is written so that nothing cancels.
    a, b, c = end * (2 * control.value - end), value * control.value, high * (2 * value - high)
    root = np.sqrt(np.maximum(b**2 - a * c, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(b > 0, (b + root) / a, np.where(high == 0, 0 * b, c / (b - root)))


def is_uneven(groups: Groups, rows: list[int], controls: list[int]) -> list[bool]:
    """Whether two groups differ in size by more than tossing a coin for each user, and the noise, would explain."""
    one, control = groups.users[rows], groups.users[controls]
    found: list[bool] = (
        (one - control) ** 2 > _UNEVEN**2 * (np.maximum(one + control, 0) + 2 * groups.noise[2])
    ).tolist()
    return found
