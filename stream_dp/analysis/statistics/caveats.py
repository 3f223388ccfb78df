"""What is left of an interval when a part may be further from the truth than its noise."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from stream_dp.analysis.statistics.funnel import FUNNEL_STATS
from stream_dp.analysis.statistics.intervals import Estimate, tidy
from stream_dp.analysis.statistics.linear import PRECISION
from stream_dp.privacy.bounding.parts import Kind, centre
from stream_dp.privacy.noise.noisy import Caveat, NoisyParts

# Where automatic bounds keep less of the events than this, the reader is told, and intervals allow for it.
WELL_KEPT = 0.9
_SUMS = (Kind.SUM, Kind.VECTOR, Kind.CENTRED_SUM)


def parts_behind(stat: str, parts: NoisyParts) -> list[Kind]:
    """The parts that a statistic is computed from."""
    if stat in ("count", "users"):
        return [Kind(stat)]
    if stat in FUNNEL_STATS:
        return [Kind.FURTHEST]
    if stat not in ("sum", "mean", "variance"):
        return [Kind.HISTOGRAM]
    kinds = [kind for kind in _SUMS if kind in parts.parts]
    if Kind.CENTRED_SUM in kinds:
        return [*kinds, Kind.COUNT, *([Kind.CENTRED_SQUARES] if stat == "variance" else [])]
    return [*kinds, *([Kind.USERS] if stat == "mean" else [])]


def caveats_of(kinds: Iterable[Kind], parts: NoisyParts) -> list[str]:
    return sorted({caveat.value for kind in kinds for caveat in parts.caveats.get(kind, ())})


def _reaching_the_whole(estimate: Estimate, kept: float, may_be_negative: bool) -> Estimate:
    """The end that is further from zero also allows for the events that bounding is known to have taken."""
    low, high = np.array(estimate["low"]), np.array(estimate["high"])
    precision = estimate["stddev"] * PRECISION
    ends = {"high": np.where(high > 0, tidy(high / kept, precision, 1), high)}
    if may_be_negative:
        ends["low"] = np.where(low < 0, tidy(low / kept, precision, -1), low)
    return estimate | {name: end.tolist() for name, end in ends.items()}


def widened(stat: str, estimate: Estimate, parts: NoisyParts) -> Estimate:
    """The estimate with its caveats, and with only those ends of its interval that still hold."""
    caveats = caveats_of(parts_behind(stat, parts), parts)
    if stat in ("count", "users", "histogram", "funnel", "sum") and (parts.kept or 1) < WELL_KEPT:
        estimate = _reaching_the_whole(estimate, parts.kept or 1, may_be_negative=stat == "sum")
    if not caveats:
        return estimate
    only_interrupted = caveats == [Caveat.INTERRUPTED]
    ends: dict[str, float | None]
    if stat == "histogram" and parts.per_user and Caveat.INTERRUPTED in caveats:
        # Missing events move a user to another bucket.
        ends = {"low": 0.0, "high": None}
    elif stat in ("count", "users", "histogram", "funnel"):
        ends = {"high": None}
    elif stat == "sum":
        # Missing events can only have lowered a sum of values that are never negative. Bounding pulls either way.
        is_lowered = only_interrupted and parts.bounds[0] >= 0 and parts.per_user in (None, "count", "max")
        ends = {"high": None} if is_lowered else {"low": None, "high": None}
    elif stat in FUNNEL_STATS:
        ends = {"low": 0.0, "high": 1.0}
    elif only_interrupted and not parts.per_user:
        # The events that came are as they were sent, but a user's value is made from all of theirs.
        ends = {}
    else:
        low, high = (0.0, centre(parts.bounds)[1] ** 2) if stat == "variance" else parts.bounds
        ends = {"low": low, "high": high}
    shape = np.shape(estimate["value"])
    return estimate | {name: np.full(shape, end).tolist() for name, end in ends.items()} | {"caveats": caveats}
