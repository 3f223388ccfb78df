"""The keys of a metric's releases, or of one level of their totals, followed over time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stream_dp.analysis.estimates.changes import Changes, largest, scores
from stream_dp.analysis.estimates.columns import Belief, Positions, moved
from stream_dp.analysis.estimates.funnels import followed_funnel, reached
from stream_dp.analysis.estimates.parts import MAX_SERIES, Followed, PartFilter, Window
from stream_dp.analysis.estimates.small_counts import shrunk
from stream_dp.analysis.release_fields import read_content
from stream_dp.analysis.statistics.caveats import caveats_of, parts_behind
from stream_dp.analysis.statistics.intervals import centre_of
from stream_dp.privacy.bounding.parts import Kind, centre
from stream_dp.privacy.noise.noisy import Floats, NoisyParts
from stream_dp.release import Release
from stream_dp.spec.metric.measure import quantile_level

Key = tuple[str, ...]

# A discovered key that stays hidden for this many releases starts afresh when it is next shown.
_FORGOTTEN_AFTER = 32
# Releases do not say which keys bounding took from. Each is taken to lose the average, give or take this part of it.
_UNEVEN_LOSS = 0.5
# In standard deviations of its noise.
_CLEAR_COUNT = 6
_TOTALS = [kind for kind in Kind if not kind.is_centred]


@dataclass
class LevelEstimate:
    """What is believed about one level of one release, with a row for each of its keys.

    `beliefs` has those of count, users, sum, histogram, funnel, mean and variance that the release's parts allow.
    `remainders` has, for a level of totals, what hidden keys add to a count or sum.
    """

    level: Release
    noisy: NoisyParts
    beliefs: dict[str, Belief]
    changes: dict[str, Positions]
    remainders: dict[str, Floats]
    passed_through: bool


def _kept(level: Release, part: Kind) -> float | None:
    entries = {**level.parts, **level.stats}
    kept: float | None = entries.get(part.statistic or part, {}).get("kept")
    return kept


class LevelFilter:
    def __init__(self, seasons: Sequence[int]) -> None:
        self._seasons = seasons
        self._rows: dict[Key, int] = {}
        self._hidden_for = np.zeros(0)
        self._parts: dict[str, PartFilter] = {}
        self._changes: dict[str, Changes] = {}

    def add(self, level: Release, number: int, clock: int, elapsed: int) -> LevelEstimate:
        """`level` is a release, or one of its totals with the release's other fields."""
        self._noisy, self._passed_through = read_content(level), False
        self._shown = self._place(level.key_rows)
        self._window = Window(number, clock, elapsed, self._hidden_for == 0)
        parts = self._noisy.parts
        is_ratio = {"vector"} if "mean" in level.stats else set()
        followed: dict[str, Followed] = {
            kind: self._total(level, kind) for kind in _TOTALS if kind in parts.keys() - is_ratio
        }
        beliefs = {name: each.belief for name, each in followed.items()}
        beliefs |= {name: shrunk(beliefs[name]) for name in ("count", "users") if name in beliefs}
        beliefs = {name: self._unclipped(belief, level, Kind(name)) for name, belief in beliefs.items()}
        if Kind.FURTHEST in parts:
            followed |= followed_funnel(followed[Kind.FURTHEST], self._released(Kind.FURTHEST).mean)
            beliefs["funnel"] = reached(beliefs[Kind.FURTHEST])
        if "vector" in followed:
            followed["sum"], beliefs["sum"] = followed["vector"], beliefs.pop("vector")
        elif parts.keys() & {Kind.CENTRED_SUM, Kind.VECTOR}:
            bottom = Kind.USERS if Kind.VECTOR in parts else Kind.COUNT
            ratios = self._ratios(level, bottom, followed[bottom].belief)
            followed |= ratios | {"sum": _product(ratios["mean"], followed[bottom], self._noise_of_sum(bottom))}
            beliefs |= {name: each.belief for name, each in ratios.items()}
            beliefs["sum"] = self._unclipped(followed["sum"].belief, level, bottom)
        changes = {stat: self._judge(stat, followed)[self._shown] for stat in level.stats}
        beliefs = {name: belief[self._shown] for name, belief in beliefs.items()}
        return LevelEstimate(level, self._noisy, beliefs, changes, {}, self._passed_through)

    def _place(self, keys: list[Key]) -> Positions:
        """Each key's row, after making room for new keys and dropping those that have long been hidden."""
        rows = np.array([self._rows.get(key, -1) for key in keys], np.int64)
        self._hidden_for += 1
        self._hidden_for[rows[rows >= 0]] = 0
        staying = np.flatnonzero(self._hidden_for <= _FORGOTTEN_AFTER)
        if len(staying) == len(self._rows) and (rows >= 0).all():
            return rows
        known, new = list(self._rows), [key for key, row in zip(keys, rows, strict=True) if row < 0]
        self._rows = {key: row for row, key in enumerate([*(known[row] for row in staying), *new])}
        sources = np.concatenate([staying, np.full(len(new), -1)])
        self._hidden_for = moved(self._hidden_for, sources)
        for part in self._parts.values():
            part.rearrange(sources)
        for changes in self._changes.values():
            changes.rearrange(sources)
        return np.array([self._rows[key] for key in keys], np.int64)

    def _released(self, name: Kind) -> Belief:
        """A part's noisy values and their variance, with zeros for the keys that are hidden."""
        part = self._noisy.parts[name]
        values = np.zeros((len(self._rows), part.value.shape[1] if part.value.ndim == 2 else 1))
        values[self._shown] = part.value.reshape(len(self._shown), values.shape[1])
        return Belief(values, np.full(values.shape, part.stddev**2))

    def _filter(self, name: str, values: Floats) -> PartFilter | None:
        if not 0 < values.size <= MAX_SERIES:
            self._parts.pop(name, None)
            self._passed_through |= values.size > 0
        elif name not in self._parts:
            self._parts[name] = PartFilter(self._noisy.noise, self._seasons, len(values), values.shape[1])
        return self._parts.get(name)

    def _total(self, level: Release, name: Kind) -> Followed:
        released, parts = self._released(name), self._noisy.parts
        if (part := self._filter(name, released.mean)) is None:
            return Followed.raw(released.mean, released.variance)
        if self._noisy.caveats.get(name):
            is_lower_limit = name.counts or self._noisy.bounds[0] >= 0
            return part.limited_total(self._window, released.mean, parts[name].stddev, is_lower_limit)
        threshold = level.threshold if name == (Kind.USERS if Kind.USERS in parts else Kind.COUNT) else None
        return part.total(self._window, released.mean, parts[name].stddev, _kept(level, name), threshold)

    def _ratio(
        self, name: str, top: Belief, bottom: Belief, count: Belief, offset: Floats | float, bounds: Sequence[float]
    ) -> Followed:
        if part := self._filter(name, top.mean):
            return part.ratio(self._window, top, bottom, count, offset, bounds, self._has_caveat(name))
        size = np.maximum(count.mean, 2 * np.sqrt(bottom.variance))
        ratio = top.mean / size
        return Followed.raw(offset + ratio, (top.variance + ratio**2 * bottom.variance) / size**2)

    def _ratios(self, level: Release, bottom: Kind, count: Belief) -> dict[str, Followed]:
        """The mean and variance themselves are followed, so the centre may differ from release to release."""
        parts, bounds = self._noisy.parts, self._noisy.bounds
        (middle, half), counted = centre(bounds), self._released(bottom)
        stated = level.centre
        middle = middle if stated is None else stated
        sums = self._released(Kind.VECTOR if Kind.VECTOR in parts else Kind.CENTRED_SUM)
        ratios = {"mean": self._ratio("mean", sums, counted, count, middle, bounds)}
        if Kind.CENTRED_SQUARES in parts:
            # The squares, taken about the mean. Around the range's midpoint, each is published less half²/2.
            squares, gap = self._released(Kind.CENTRED_SQUARES), ratios["mean"].belief.mean - middle
            top = Belief(squares.mean - 2 * gap * sums.mean, squares.variance + 4 * gap**2 * sums.variance)
            offset = gap**2 + (half**2 / 2 if stated is None else 0)
            ratios["variance"] = self._ratio("variance", top, counted, count, offset, (0, half**2))
        return ratios

    def _noise_of_sum(self, bottom: Kind) -> float:
        """The variance of a sum that is made from a centred sum and a count, or is a vector."""
        parts = self._noisy.parts
        top = parts[Kind.VECTOR if Kind.VECTOR in parts else Kind.CENTRED_SUM]
        return top.stddev**2 + (centre_of(self._noisy)[0] * parts[bottom].stddev) ** 2

    def _has_caveat(self, stat: str) -> bool:
        return bool(caveats_of(parts_behind(stat, self._noisy), self._noisy))

    def _unclipped(self, belief: Belief, level: Release, part: Kind) -> Belief:
        """What there was before bounding kept only a fraction. Under a caveat, that of the earlier releases counts.

        `kept` is itself noisy, most of all at first. A loss that is no larger than that error is only partly put back.
        """
        kept = self._parts[part].kept if part in self._parts else _kept(level, part)
        if not kept:
            return belief
        loss, error = 1 - kept, max(0.15 / math.sqrt(self._window.number), 0.03)
        kept = 1 - loss * loss**2 / (loss**2 + error**2)
        mean = belief.mean / kept
        return Belief(mean, belief.variance / kept**2 + (_UNEVEN_LOSS * loss * mean) ** 2)

    def _judge(self, stat: str, followed: Mapping[str, Followed]) -> Positions:
        noise, level = self._noisy.noise, quantile_level(stat)
        each = (
            followed[stat]
            if level is None
            else _excess_above(level, followed["histogram"], self._released(Kind.HISTOGRAM))
        )
        score = largest(scores(each.error, each.noise, each.age), noise) * self._window.shown
        if stat not in self._changes:
            self._changes[stat] = Changes(noise, len(score))
        return self._changes[stat].judge(np.maximum(score, 0) if self._has_caveat(stat) else score)


def _product(mean: Followed, count: Followed, noise: float) -> Followed:
    """The sum, as the mean times the count. `noise` is the variance of the released sum."""
    m, n = mean.belief.mean, np.maximum(count.belief.mean, 0)

    def variance(of_mean: Floats, of_count: Floats) -> Floats:
        total: Floats = (n**2 + count.belief.variance) * of_mean + m**2 * of_count
        return total

    error = n * mean.error.mean + (m - mean.error.mean.clip(-np.abs(m), np.abs(m))) * count.error.mean
    # Where the count is faint, that error is only rough, and the mean's noise may add to the count's in full.
    cautious = (n * np.sqrt(mean.noise) + np.abs(m) * np.sqrt(count.noise)) ** 2
    return Followed(
        Belief(m * n, variance(mean.belief.variance, count.belief.variance)),
        Belief(error, variance(mean.error.variance, count.error.variance)),
        np.where(n > _CLEAR_COUNT * np.sqrt(count.noise), noise, cautious),
        np.minimum(mean.age, count.age),
    )


def _excess_above(level: float, histogram: Followed, released: Belief) -> Followed:
    """How much more of the release's histogram lies above the predicted quantile than should."""
    error = histogram.error
    predicted = np.maximum(released.mean - error.mean, 0) + 1e-12
    below = np.cumsum(predicted, axis=1)
    weights = level - np.clip(1 + (level * below[:, -1:] - below) / predicted, 0, 1)

    def weighted(values: Floats, power: int) -> Floats:
        total: Floats = (weights**power * values).sum(axis=1, keepdims=True)
        return total

    excess = Belief(weighted(error.mean, 1), weighted(error.variance, 2))
    return Followed(excess, excess, weighted(histogram.noise, 2), histogram.age[:, :1])
