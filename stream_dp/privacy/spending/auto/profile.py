"""Reads a noisy profile: which buckets hold real users, and how much of their events a bound would keep.

A user's activity is their squared length in a window, on average so far. Bucket i of a histogram counts the users
whose activity is above 2^(lowest + i − 1) and at most 2^(lowest + i). Nothing here sees exact data.
"""

from __future__ import annotations

import numpy as np

from stream_dp.privacy.noise.noisy import Floats
from stream_dp.privacy.spending.auto.terms import BUCKETS

# A run of buckets is believed if its total is this many times its noise. One false bucket far out in the tail
# would make the noise of every release hundreds of times too large. Where the last profile found users, less will do.
_CERTAIN, _LIKELY = 5.0, 3.0
_RUN_LENGTHS = (1, 2, 3, 4, 6, 8, 11, 15)
# Past the end of a run, users are taken to thin out by this factor a bucket.
_TAIL = 0.2 ** np.arange(1, 7)
# A user's events grow as this power of their activity: ½ if heavier users send more at a time, and 1 if they come
# more often. Real streams have some of each.
_GROWTH = 0.55

# Squared bounds, as powers of two above `lowest`.
LADDER = np.arange(-8, BUCKETS + 24, 0.25)
# Activity is spread over its bucket, and the windows to come will differ from those so far.
_SPREAD, _SPREAD_WEIGHTS = 0.35 * np.arange(-2, 3) - 0.5, np.array([1, 4, 6, 4, 1]) / 16
# There is a small chance that users will grow 2, 4, 8… times as long. Where noise is slight, room for that is cheap.
_GROWN = 0.003 * 0.25 ** np.arange(10)
_RUNGS_TO_DOUBLE = 8


def believed(noisy: Floats, stddev: float, before: Floats) -> Floats:
    """The users in each bucket, with zero wherever the count could be noise. `before` is the last answer."""
    counts, rest, trusted = noisy.copy(), noisy / stddev, np.zeros(BUCKETS, np.bool_)
    runs = [np.ones(length) for length in _RUN_LENGTHS]
    known = [np.convolve(before >= stddev / 2, run, "valid") == len(run) for run in runs]
    needed = [np.where(each, _LIKELY, _CERTAIN) * np.sqrt(len(run)) for each, run in zip(known, runs, strict=True)]
    while True:
        scores = [np.convolve(rest, run, "valid") / total for run, total in zip(runs, needed, strict=True)]
        best = int(np.argmax([each.max() for each in scores]))
        if scores[best].max() < 1:
            break
        first = int(scores[best].argmax())
        stop = first + _RUN_LENGTHS[best]
        # A run reaches on over buckets that stand out a little. They were picked for it, so they count for less.
        while first > 0 and rest[first - 1] > 1:
            first -= 1
            counts[first] -= stddev
        while stop < BUCKETS and rest[stop] > 1:
            counts[stop] -= stddev
            stop += 1
        trusted[first:stop], rest[first:stop] = True, 0
    users = np.where(trusted, np.maximum(counts, 0), 0)
    for last in np.flatnonzero(trusted[:-1] & ~trusted[1:]):
        tail = users[last + 1 : last + 1 + len(_TAIL)]
        np.maximum(tail, min(users[last], 2 * stddev) * _TAIL[: len(tail)], out=tail)
    return users


def kept_by_bound(users: Floats) -> Floats:
    """For each squared bound of `LADDER`, the fraction of these users' events that would be kept."""
    buckets = np.flatnonzero(users)
    activity = (buckets[:, None] + _SPREAD).ravel()
    events = (users[buckets, None] * _SPREAD_WEIGHTS).ravel() * 2 ** (_GROWTH * (activity - activity.max()))
    weights = 2 ** (np.minimum(LADDER[:, None] - activity, 0) / 2)
    steady: Floats = weights @ events / events.sum()
    kept: Floats = steady * (1 - _GROWN.sum())
    for doublings, chance in enumerate(_GROWN, start=1):
        kept[doublings * _RUNGS_TO_DOUBLE :] += chance * steady[: -doublings * _RUNGS_TO_DOUBLE]
    return kept


def median_bucket(users: Floats) -> int:
    return int(np.searchsorted(np.cumsum(users), users.sum() / 2))


def total_length(users: Floats, lowest: int) -> float:
    """The sum of the users' lengths in a typical window."""
    return float(users @ 2 ** ((lowest + np.arange(BUCKETS) - 0.5) / 2))
