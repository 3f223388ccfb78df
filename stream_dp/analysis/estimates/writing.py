"""What is believed about a release, in the shape of that release."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from stream_dp.analysis.estimates.columns import Belief
from stream_dp.analysis.estimates.level import LevelEstimate
from stream_dp.analysis.statistics import funnel, quantile
from stream_dp.analysis.statistics.intervals import Estimate, reach, tidy, within
from stream_dp.privacy.bounding.parts import Kind, centre
from stream_dp.privacy.noise.noisy import Floats, Noisy
from stream_dp.spec.metric.measure import quantile_level

# Digits below this fraction of the noise are dropped. It is fine enough that rounded cells still add up.
_PRECISION = 1e-6
_NEVER_NEGATIVE = [*(kind for kind in Kind if kind.counts), "funnel"]


def estimated_fields(level: LevelEstimate) -> dict[str, Any]:
    """The level's `stats` and `parts`. `stddev` and `kept` stay as they were: they describe the release."""
    stats = {
        stat: _over(released, _statistic(level, stat)) | {"change": level.changes[stat].tolist()}
        for stat, released in level.level.stats.items()
    }
    for stat in stats.keys() & level.remainders.keys():
        stats[stat]["remainder"] = tidy(level.remainders[stat], stats[stat]["stddev"] * _PRECISION).tolist()
    parts = {
        name: _over(released, _total(level, name, released["stddev"])) if name in level.beliefs else released
        for name, released in level.level.parts.items()
    }
    return {"stats": stats} | ({"parts": parts} if parts else {})


def _over(released: Estimate, estimate: Estimate) -> Estimate:
    """Under a caveat, something is amiss that the model knows nothing of. The interval is then the release's."""
    if "caveats" not in released:
        return released | estimate
    # An end that is unknown becomes NaN, which `fmax` and `fmin` pass over.
    low, high = (np.array(released.get(end), np.float64) for end in ("low", "high"))
    value = np.fmin(np.fmax(estimate["value"], low), high).tolist()
    return released | {"value": value}


def _statistic(level: LevelEstimate, stat: str) -> Estimate:
    if (fraction := quantile_level(stat)) is not None:
        return _quantile(level, fraction)
    if stat in ("mean", "variance"):
        return _ratio(level, stat)
    if stat in funnel.BASES:
        return funnel.rate_from(stat, level.beliefs["funnel"].mean, level.beliefs["funnel"].variance, level.noisy.noise)
    return _total(level, stat, level.level.stats[stat]["stddev"])


def _with_margin(level: LevelEstimate, name: str) -> tuple[Floats, Floats]:
    is_list = level.level.is_list(name)
    belief: Belief = level.beliefs[name] if is_list else level.beliefs[name][:, 0]
    return belief.mean, reach(level.noisy.noise) * np.sqrt(belief.variance)


def _total(level: LevelEstimate, name: str, stddev: float) -> Estimate:
    value, margin = _with_margin(level, name)
    is_count = name in _NEVER_NEGATIVE or (name == "sum" and level.noisy.bounds[0] >= 0)
    floor, precision = 0 if is_count else -np.inf, stddev * _PRECISION
    value = np.maximum(value, floor)
    return {
        "value": tidy(value, precision).tolist(),
        "low": np.maximum(tidy(value - margin, precision, -1), floor).tolist(),
        "high": tidy(value + margin, precision, 1).tolist(),
    }


def _ratio(level: LevelEstimate, stat: str) -> Estimate:
    """Where the count cannot be told from zero, the ratio could be anything."""
    value, margin = _with_margin(level, stat)
    count, doubt = _with_margin(level, "users" if level.level.dimensions else "count")
    margin = np.where((count > doubt).reshape(-1, *[1] * (value.ndim - 1)), margin, np.inf)
    bounds = level.noisy.bounds if stat == "mean" else (0, centre(level.noisy.bounds)[1] ** 2)
    high = value + margin
    if stat == "variance" and level.noisy.automatic:
        # What bounding takes from a variance is the same in every window, so no number of releases shows it.
        unseen = np.subtract(level.level.stats[stat]["high"], level.level.stats[stat]["value"])
        high = np.maximum(high, value + unseen)
    return within(value, value - margin, high, bounds)


def _quantile(level: LevelEstimate, fraction: float) -> Estimate:
    """As from a released histogram, with each key's buckets in units of their remaining error."""
    histogram = level.beliefs["histogram"]
    stddev = np.sqrt(histogram.variance.mean(axis=1, keepdims=True))
    return quantile.estimate(
        fraction, replace(level.noisy, parts={Kind.HISTOGRAM: Noisy(histogram.mean / stddev, 1.0)})
    )
