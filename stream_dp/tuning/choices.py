"""The values that each bound may take. They are round numbers, which still say something about the sample."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_dp.privacy.accounting.rules import PREPAID_RULES
from stream_dp.privacy.bounding.parts import Kind, parts_of
from stream_dp.privacy.noise.noisy import Floats
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Budget
from stream_dp.tuning.sample import Sample

# Bounds that span the period are judged only on a sample that covers this much of one.
ENOUGH_OF_A_PERIOD = 0.8

_DIGITS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
_LARGEST_BOUND = 1_000_000
# The fractions of values that an end of the range may cut off.
_TAILS = np.array([0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0001, 0])

# A bound's name, to its values in rising order. `low` and `high` are the ends of `range`.
Ladders = dict[str, list[float]]


@dataclass(frozen=True)
class Choice:
    """A value for each ladder. A `max_windows` of infinity is none."""

    values: tuple[tuple[str, float], ...]

    @classmethod
    def of(cls, metric: Metric) -> Choice:
        values = {"max_keys": metric.max_keys, "max_events": metric.max_events, "max_norm": metric.max_norm}
        values |= {"max_windows": spending_for(metric).allowance or math.inf}
        values |= zip(("low", "high"), metric.range or (), strict=False)
        return cls(tuple((name, value) for name, value in values.items() if value is not None))

    def __getitem__(self, name: str) -> float:
        return dict(self.values)[name]

    def but(self, name: str, value: float) -> Choice:
        return Choice(tuple((dict(self.values) | {name: value}).items()))

    @property
    def fields(self) -> dict[str, Any]:
        """As a spec has them."""
        fields: dict[str, Any] = dict(self.values)
        if "low" in fields:
            fields["range"] = fields.pop("low"), fields.pop("high")
        return fields | ({"max_windows": None} if self["max_windows"] == math.inf else {})


def ladders_for(metric: Metric, budget: Budget, sample: Sample) -> tuple[Ladders, list[str]]:
    """The bounds that matter to this metric and that the sample can judge, and why others are left."""
    parts, spending, notes = parts_of(metric.finest).keys(), spending_for(metric), []
    ladders: Ladders = {}
    short = sample.busy_windows < ENOUGH_OF_A_PERIOD * sample.scheduled
    covers = f"the sample covers {sample.busy_windows:,} of the period's {sample.scheduled:,} windows"
    if spending.accumulates and short:
        notes.append(f"max_keys and max_events are left as they are: they bound a whole period, and {covers}")
    else:
        keys, events = sample.heaviest()
        if parts - {Kind.VECTOR}:
            ladders["max_keys"] = _whole_numbers(keys)
        if parts - {Kind.VECTOR, Kind.USERS} and (spending.accumulates or not metric.per_user):
            ladders["max_events"] = _whole_numbers(events)

    if not spending.accumulates and sample.scheduled > 1:
        if obstacle := _against_allowances(metric, budget):
            notes.append(f"max_windows is not tried: it {obstacle}")
        elif short:
            low = ", so it will clip more than is shown" if spending.allowance else ""
            notes.append(f"max_windows cannot be judged, and is left as it is: {covers}{low}")
        else:
            ladders["max_windows"] = [m for m in _whole_numbers(sample.scheduled) if m < sample.scheduled] + [math.inf]

    if Kind.VECTOR in parts:
        ladders["max_norm"] = _norms(sample.events.value, metric.noise == "gaussian")
    elif "histogram" in metric.stats or isinstance(metric.buckets, tuple):
        notes.append("range is left as it is: it sets the buckets")
    elif parts - {Kind.COUNT, Kind.USERS}:
        ladders["low"], ladders["high"] = _ends(sample.events.value[:, 0])
    if metric.totals and ("max_windows" in ladders or spending.allowance):
        notes.append("an allowance is judged at each level alone, which is close to the one that all levels share")
    stated = Choice.of(metric)
    return {name: sorted({stated[name], *values}) for name, values in ladders.items()}, notes


def _against_allowances(metric: Metric, budget: Budget) -> str | None:
    if metric.noise != "gaussian":
        return "needs Gaussian noise"
    if metric.epsilon is not None:
        return "cannot stand beside a fixed epsilon"
    return None if budget.composition in PREPAID_RULES else 'needs budget.composition "gaussian" or "zcdp"'


def _round_numbers(least: float, most: float) -> list[float]:
    """From the power of ten at or below `least`, to the first that reaches `most`."""
    powers = range(math.floor(math.log10(least)), math.floor(math.log10(most)) + 2)
    numbers = [float(f"{digits}e{power}") for power in powers for digits in _DIGITS]
    return numbers[: int(np.searchsorted(numbers, most)) + 1]


def _whole_numbers(most: int) -> list[float]:
    return [int(number) for number in _round_numbers(1, min(most, _LARGEST_BOUND)) if number.is_integer()]


def _norms(vectors: Floats, l2: bool) -> list[float]:
    """From well below a usual event's length, to what one user with every event could reach."""
    lengths = np.linalg.norm(vectors, 2 if l2 else 1, axis=1)
    lengths = lengths[lengths > 1e-90]
    return _round_numbers(float(np.median(lengths)) / 4, float(lengths.sum())) if len(lengths) else []


def _ends(values: Floats) -> tuple[list[float], list[float]]:
    """Quantiles, rounded outward to about one digit of their distance from the median."""
    middle = float(np.median(values))

    def outward(end: float, sign: int) -> float:
        distance = abs(end - middle) or float(np.ptp(values)) or abs(middle) or 1
        power = math.floor(math.log10(max(distance, 1e-90) / 2))
        return float(f"{sign * math.ceil(round(sign * end / 10.0**power, 6))}e{power}")

    lows = [outward(end, -1) for end in np.quantile(values, _TAILS).tolist()]
    return lows, [outward(end, 1) for end in np.quantile(values, 1 - _TAILS).tolist()]
