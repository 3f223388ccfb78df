"""What a metric's next release should look like on some share: from its latest releases, or else from its spec."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stream_dp.analysis.outcome import TYPICAL_EVENTS, outcome_of
from stream_dp.analysis.release_fields import read_content
from stream_dp.analysis.statistics import estimate
from stream_dp.analysis.statistics.intervals import reach
from stream_dp.privacy.bounding.parts import Kind, centre, parts_of
from stream_dp.privacy.noise.noisy import Floats, NoisyParts
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Published, Share
from stream_dp.release import Release
from stream_dp.spec.metric import Metric

# A key is readable if its margin is within this part of its value.
READABLE = 0.05
# A key stands clear of the noise if it is this many times its size.
_CLEAR = 4
# Before any release, automatic bounds are taken to allow for values of this many times the typical one.
_BOUND_IN_VALUES = 2
_SIZES = [round(10 ** (power / 10)) for power in range(121)]


@dataclass(frozen=True)
class Outlook:
    """`margin` has half the width of each 95% interval, and `stddev` the noise of each unbiased statistic.

    `smallest_key` is the size from which the first statistic is within 5%, in `key_unit`. Where automatic bounds have
    seen no value yet, that statistic's margin is only known `relative` to the value, for a key of 1,000 events.
    """

    margin: dict[str, float]
    stddev: dict[str, float]
    smallest_key: int | None
    key_unit: str
    relative: float | None = None
    from_releases: bool = False


class Forecast:
    """`releases` are the metric's latest, oldest first, and `share` is as the ledger has it."""

    def __init__(self, metric: Metric, keys: int, releases: Sequence[Release] = (), share: Share | None = None) -> None:
        self._metric, self._spending, self.statistic = metric, spending_for(metric, keys), metric.stats[0]
        self._releases, self._share = [each for each in releases if self._is_of_this_metric(each)], share

    def _is_of_this_metric(self, release: Release) -> bool:
        """The spec may have been changed since."""
        metric = self._metric
        return (
            release.status == "published"
            and [tuple(level.keys) for level in release.levels] == [level.by for level in metric.levels]
            and read_content(release).parts.keys() == parts_of(metric.finest).keys()
            and (release.bounds is None) == self._spending.has_stated_bounds
        )

    @cached_property
    def _past(self) -> Published | None:
        if not self._releases or self._share is None:
            return None
        levels = [[read_content(level) for level in release.levels] for release in self._releases]
        return Published(self._share, levels, [release.bounds or {} for release in self._releases])

    def on(self, share: Share) -> Outlook | None:
        """None if the share cannot pay for a window."""
        if not self._spending.can_draw(self._spending.mechanism(share)):
            return None
        if self._past is None or not _sizes(self._past.levels[-1][0]).size:
            return self._from_spec(share)
        latest, stddevs = self._past.levels[-1][0], self._spending.noise_ahead(share, self._past)
        parts = {kind: replace(part, stddev=stddevs[kind]) for kind, part in latest.parts.items()}
        return self._from_parts(replace(latest, parts=parts, caveats={}, kept=None))

    def _unit(self, is_linear: bool) -> str:
        if is_linear and self.statistic == "sum":
            return "in its sum"
        return "users" if self.statistic in ("users", "funnel") or self._metric.per_user else "events"

    def _from_parts(self, noisy: NoisyParts) -> Outlook:
        """A mean, variance or quantile has the margin of the median key that stands clear of the noise."""
        sizes, estimates = _sizes(noisy), {stat: estimate(stat, noisy) for stat in self._metric.stats}
        least = _CLEAR * next((part.stddev for kind, part in noisy.parts.items() if kind.counts), 0)
        clear = sizes >= min(least, sizes.max())
        stddev = {stat: found["stddev"] for stat, found in estimates.items() if "stddev" in found}
        margin = {stat: reach(noisy.noise) * each for stat, each in stddev.items()}
        smallest = margin.get(self.statistic, 0) / READABLE
        for stat in (stat for stat in estimates if stat not in stddev):
            value, low, high = (
                np.reshape(estimates[stat][name], (len(sizes), -1)) for name in ("value", "low", "high")
            )
            halves = (high - low).max(axis=1)[clear] / 2
            margin[stat] = float(np.median(halves))
            if stat == self.statistic:
                allowed = np.maximum(READABLE * np.abs(value).max(axis=1)[clear], np.finfo(float).tiny ** 0.5)
                smallest = float(np.median(sizes[clear] * halves / allowed))
        margin, size = {stat: margin[stat] for stat in estimates}, math.ceil(smallest)
        unit = self._unit(self.statistic in stddev)
        return Outlook(margin, stddev, size if 0 < size < 10**12 else None, unit, from_releases=True)

    def _from_spec(self, share: Share) -> Outlook:
        metric, stat, mechanism = self._metric, self.statistic, self._spending.mechanism(share)
        found = outcome_of(metric.finest, mechanism, share.windows)
        if stat in ("sum", "mean", "variance") and metric.value_range and not self._spending.has_stated_bounds:
            in_events = found.stddev.get("count") or found.stddev["sum"] / max(map(abs, metric.value_range))
            events = reach(metric.noise) * in_events * _BOUND_IN_VALUES ** (2 if stat == "variance" else 1)
            size, relative = math.ceil(events / READABLE), events / TYPICAL_EVENTS
            return Outlook(found.margin, found.stddev, size, self._unit(False), relative)
        if stat in found.stddev:
            return Outlook(found.margin, found.stddev, math.ceil(found.margin[stat] / READABLE), self._unit(True))
        middle, half = centre(metric.value_range) if metric.value_range else (0, metric.max_norm or 1)
        typical = half**2 / 3 if stat == "variance" else max(abs(middle), half / 2)

        def is_readable(events: int) -> bool:
            return outcome_of(metric.finest, mechanism, share.windows, events).margin[stat] <= READABLE * typical

        sizes = _SIZES[bisect_left(_SIZES, True, key=is_readable) :]
        return Outlook(found.margin, found.stddev, sizes[0] if sizes else None, self._unit(False))


def _sizes(noisy: NoisyParts) -> Floats:
    """Each key's events or users, or where those are not released, its first part."""
    kind = next((kind for kind in (Kind.COUNT, *noisy.parts) if kind in noisy.parts and kind.counts), None)
    values = noisy.parts[kind or next(iter(noisy.parts))].value
    sizes: Floats = values.sum(axis=1) if values.ndim > 1 else values
    return sizes
