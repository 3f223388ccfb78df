"""Reads a noisy profile: which buckets hold real users, and what a bound would do to them.

Bucket i of a histogram counts the users whose squared length is above 2^(lowest + i − 1) and at most 2^(lowest + i).
Lengths here are relative to that of `lowest`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.noise.noisy import Floats
from stream_dp.privacy.spending.auto.terms import BUCKETS

# The users who are believed to be in each bucket. It is empty if nobody was found.
Histogram = tuple[float, ...]

# A run of buckets is believed if its total is this many times its noise. Where users were found before, less will do.
_CERTAIN, _LIKELY = 5.0, 3.0
_RUN_LENGTHS = np.array([1, 2, 3, 4, 6, 8, 11, 15])
_STARTS = np.arange(BUCKETS)
_STOPS = np.minimum(_STARTS + _RUN_LENGTHS[:, None], BUCKETS)
# One false run far out would make the noise hundreds of times too large. So a new run that is this far past any other
# is drawn again, and dropped unless it then stands this clear.
_FAR, _BEYOND_DOUBT = 3, 6.2
# Few runs are tried among the counts of ¼ to 128 events a window, so noise seldom reaches this there.
_USUAL_COUNTS, _FAINT = slice(28, 47), 4.3
# The heaviest users, as a part of all, who are too few to say where the users were.
_RARE = 0.03
# Users are forgotten once the log of the odds that they are still there has fallen by this much.
_REFUTED = -2.5
# Past the end of a run, users are taken to thin out by a factor a bucket. For counts it goes from the first figure to
# the second as the users found go from few to many times the noise: where few are seen, more may be unseen.
_THINNING_OF_VALUES, _THINNING_OF_COUNTS, _FEW_AND_MANY = 0.33, (0.4, 0.2), (7, 14)
# A user's events grow as this power of their activity: ½ if heavier users send more at a time, and 1 if they come
# more often. Real streams have some of each.
_GROWTH = 0.55

# The fractions of events that a bound may be chosen to keep.
KEPT_CHOICES = 1 - np.geomspace(0.8, 1e-8, 240)
# Squared bounds, as powers of two.
_LADDER = np.arange(-8, BUCKETS + 24, 0.25)
# Lengths are spread over their bucket, and the windows to come will differ from those so far.
_SPREAD, _SPREAD_WEIGHTS = 0.35 * np.arange(-2, 3) - 0.5, np.array([1, 4, 6, 4, 1]) / 16
# There is a small chance that users will grow 2, 4, 8… times as long. Where noise is slight, room for that is cheap.
_GROWN = 0.003 * 0.25 ** np.arange(10)
_RUNGS_TO_DOUBLE = 8


def _run_totals(numbers: NDArray[Any]) -> Floats:
    """For each of the run lengths, and each first bucket."""
    before = np.append(0, np.cumsum(numbers))
    totals: Floats = before[_STOPS] - before[_STARTS]
    return totals


def believed(noisy: Floats, stddev: float, before: Histogram, has_gaps: bool) -> Floats:
    """The users in each bucket, with zero wherever the count could be noise. `before` is the last answer.

    A histogram of counts `has_gaps`, since the squares of 1, 2 and 3 events skip every other bucket.
    """
    counts, rest, trusted = noisy.copy(), noisy / stddev, np.zeros(BUCKETS, np.bool_)
    is_known = _run_totals(np.array(before or [0.0] * BUCKETS) >= stddev / 2) == _RUN_LENGTHS[:, None]
    needed = np.where(is_known, _LIKELY, _CERTAIN) * np.sqrt(_RUN_LENGTHS[:, None])
    while (scores := _run_totals(rest) / needed).max() >= 1:
        best, first = divmod(int(scores.argmax()), BUCKETS)
        stop = int(_STOPS[best, first])
        # A run reaches on over buckets that stand out a little. They were picked for it, so they count for less.
        while first > 0 and rest[first - 1] > 1:
            first -= 1
            counts[first] -= stddev
        while stop < BUCKETS - 1 and (rest[stop] > 1 or (has_gaps and rest[stop + 1] > 1.7)):
            counts[stop] -= stddev
            stop += 1
        trusted[first:stop], rest[first:stop] = True, 0
    return np.where(trusted, np.maximum(counts, 0), 0)


def doubtful_run(users: Floats, stddev: float, before: Histogram) -> slice | None:
    """The highest buckets, if they stand apart, are new, and could still be noise."""
    if not len(filled := np.flatnonzero(users)):
        return None
    run = slice(int(filled[np.diff(filled, prepend=-BUCKETS) > _FAR][-1]), int(filled[-1]) + 1)
    is_clear = _run_totals(users * (run.start <= _STARTS)) > _BEYOND_DOUBT * stddev * np.sqrt(_RUN_LENGTHS[:, None])
    return None if is_clear.any() or sum(before[run.start :]) >= stddev else run


def faint_counts(noisy: Floats, stddev: float) -> Floats:
    """Where nobody stands out, the best run among the buckets that counts are usually in, if it is good enough."""
    usual = np.zeros(BUCKETS)
    usual[_USUAL_COUNTS] = noisy[_USUAL_COUNTS]
    scores = _run_totals(usual) / np.sqrt(_RUN_LENGTHS[:, None])
    best, first = divmod(int(scores.argmax()), BUCKETS)
    is_in_run = (first <= _STARTS) & (_STOPS[best, first] > _STARTS) & (scores.max() > _FAINT * stddev)
    return np.where(is_in_run, np.maximum(usual, 0), 0)


def without_a_faint_tail(users: Floats, stddev: float, before: Histogram) -> Floats:
    """A run can reach on over a few buckets by chance. Past where users were before, it must stand out by itself."""
    if not before:
        return users
    is_new = np.flatnonzero(np.cumsum(before[::-1])[::-1] >= _RARE * sum(before))[-1] < _STARTS
    is_clear = users[is_new].sum() >= _FAINT * stddev * math.sqrt(np.count_nonzero(users[is_new]))
    return users if is_clear or not users[~is_new].any() else users * ~is_new


def unrefuted(before: Histogram, users: Floats, noisy: Floats, stddev: float) -> Floats:
    """The heavier users of the last answer, unless this draw speaks against them. It may be too blunt to see them."""
    heavier = np.array(before or [0.0] * BUCKETS) * (np.flatnonzero(users).max(initial=BUCKETS) < _STARTS)
    log_odds = heavier @ (noisy - heavier / 2) / stddev**2
    return np.where(log_odds > _REFUTED, heavier, 0)


def with_tails(users: Floats, stddev: float, counts: bool) -> Floats:
    """Past each run there are likely to be a few more users, too few to be seen."""
    factor = np.interp(users.sum() / stddev, _FEW_AND_MANY, _THINNING_OF_COUNTS) if counts else _THINNING_OF_VALUES
    filled, thinning = users.copy(), factor ** np.arange(1, 7 if counts else 9)
    for last in np.flatnonzero((users[:-1] > 0) & (users[1:] == 0)):
        tail = filled[last + 1 : last + 1 + len(thinning)]
        np.maximum(tail, min(users[last], 2 * stddev) * thinning[: len(tail)], out=tail)
    return filled


@dataclass(frozen=True)
class Users:
    """`bounds` has the length that keeps each of `KEPT_CHOICES`, and `total_length` the sum of the users' lengths.

    Below `least_kept` most users are scaled down, and less noise only shrinks the signal with it.
    """

    lengths: Floats
    numbers: Floats
    bounds: Floats
    total_length: float
    least_kept: float

    def scaled_down(self, bound: float, power: int) -> float:
        """What a check would find."""
        return float(self.numbers @ np.maximum(1 - bound / self.lengths, 0) ** power)

    def kept(self, bound: float) -> float:
        return float(np.interp(bound, self.bounds, KEPT_CHOICES))


@lru_cache(maxsize=1024)
def users_in(histogram: Histogram) -> Users:
    users = np.array(histogram)
    buckets = np.flatnonzero(users)
    powers, numbers = (buckets[:, None] + _SPREAD).ravel(), (users[buckets, None] * _SPREAD_WEIGHTS).ravel()
    events = numbers * 2 ** (_GROWTH * (powers - powers.max()))
    steady = 2 ** (np.minimum(_LADDER[:, None] - powers, 0) / 2) @ events / events.sum()
    kept = steady * (1 - _GROWN.sum())
    for doublings, chance in enumerate(_GROWN, start=1):
        kept[doublings * _RUNGS_TO_DOUBLE :] += chance * steady[: -doublings * _RUNGS_TO_DOUBLE]
    lengths, median = 2 ** (powers / 2), int(np.searchsorted(np.cumsum(users), users.sum() / 2))
    bounds = 2 ** (np.interp(KEPT_CHOICES, kept, _LADDER) / 2)
    return Users(lengths, numbers, bounds, float(numbers @ lengths), float(np.interp(median - 3, _LADDER, kept)))


def usual_bound(histogram: Histogram) -> float:
    """The length that keeps 19 events in 20."""
    return float(np.interp(0.95, KEPT_CHOICES, users_in(histogram).bounds))


def lengthened(histogram: Histogram, squares: float, users: float = 1) -> Histogram:
    """With squared lengths about `squares` times as large, and `users` times as many users."""
    shift = round(math.log2(squares))
    moved = (0.0,) * shift + tuple(number * users for number in histogram[: len(histogram) - shift])
    return moved if any(moved) else histogram
