"""What a metric measures: its statistics, and the value that they describe."""

from __future__ import annotations

import itertools
import re
from typing import Annotated, Self

from pydantic import PlainValidator, model_validator

from stream_dp.spec import fields
from stream_dp.spec.fields import FieldError, Table
from stream_dp.spec.metric.decides import QUESTION, SHAPE, Decides

MAX_BUCKETS = 10_000
DEFAULT_BUCKETS = 50
STATS = ("count", "users", "sum", "mean", "variance", "histogram", "median", "funnel")
_PER_USER = ("max", "min", "sum", "mean", "count")
_PERCENTILE = re.compile(r"p([0-9]{1,2}(?:\.[0-9]{1,6})?)")


def quantile_level(stat: str) -> float | None:
    """0.5 for `median`, 0.999 for `p99.9`, None for a statistic that is no quantile."""
    if stat == "median":
        return 0.5
    match = _PERCENTILE.fullmatch(stat)
    return float(match[1]) / 100 if match and float(match[1]) > 0 else None


def _stats(value: object) -> tuple[str, ...]:
    stats = tuple(str(stat) for stat in fields.listed(value))
    if not stats:
        raise ValueError('is empty; ask for at least one statistic, such as ["count"]')
    for stat in stats:
        if stat not in STATS and quantile_level(stat) is None:
            hint = (
                "percentiles lie between 0 and 100, such as p95 or p99.9"
                if re.fullmatch(r"p[0-9.]+", stat)
                else fields.suggestion(stat, (*STATS, "p95"))
            )
            raise ValueError(f"{stat!r} is not a statistic; {hint}")
    return tuple(dict.fromkeys(stats))


def _range(value: object) -> tuple[float, float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("must be two numbers, [low, high]")
    low, high = (fields.number(item) for item in value)
    if low >= high:
        raise ValueError(f"low ({low:g}) must be below high ({high:g})")
    if high - low < max(1e-100, 1e-12 * max(abs(low), abs(high))):
        raise ValueError("is too narrow to compute with; widen it, or rescale the values")
    return low, high


def _buckets(value: object) -> int | tuple[float, ...]:
    if not isinstance(value, list | tuple):
        if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= MAX_BUCKETS:
            raise ValueError(f"must be a whole number from 1 to {MAX_BUCKETS:,}, or a list of edges")
        return value
    edges = tuple(fields.number(item) for item in value)
    if not 2 <= len(edges) <= MAX_BUCKETS + 1 or any(a >= b for a, b in itertools.pairwise(edges)):
        raise ValueError(f"must list 2 to {MAX_BUCKETS + 1:,} edges, each above the one before")
    return edges


class Measure(Table):
    stats: Annotated[tuple[str, ...], PlainValidator(_stats), SHAPE]
    value: Annotated[fields.FieldName | None, QUESTION] = None
    per_user: Annotated[Annotated[str, fields.one_of(_PER_USER)] | None, SHAPE | Decides.MEANING] = None
    range: Annotated[Annotated[tuple[float, float], PlainValidator(_range)] | None, SHAPE] = None
    buckets: Annotated[Annotated[int | tuple[float, ...], PlainValidator(_buckets)] | None, SHAPE] = None
    dimensions: Annotated[Annotated[int, fields.whole(1_000_000)] | None, QUESTION] = None
    max_norm: Annotated[Annotated[float, fields.between(1e-100, 1e100)] | None, SHAPE] = None

    @property
    def quantiles(self) -> tuple[str, ...]:
        return tuple(stat for stat in self.stats if quantile_level(stat) is not None)

    @property
    def has_histogram(self) -> bool:
        return "histogram" in self.stats or bool(self.quantiles)

    @property
    def value_range(self) -> tuple[float, float] | None:
        """What a value is clamped to: `range`, or else the outer bucket edges."""
        if self.range is None and isinstance(self.buckets, tuple):
            return self.buckets[0], self.buckets[-1]
        return self.range

    @property
    def edges(self) -> tuple[float, ...]:
        """Bucket i holds edges[i] ≤ x < edges[i + 1], and the last one its upper edge too."""
        if not self.has_histogram or self.value_range is None:
            return ()
        low, high = self.value_range
        if isinstance(self.buckets, tuple):
            return tuple(sorted({low, *self.buckets, high}))
        count = self.buckets or DEFAULT_BUCKETS
        inner = [(low * (count - i) + high * i) / count for i in range(1, count)]
        if self.buckets is None and "histogram" not in self.stats and low >= 0:
            # Latencies and sizes crowd at the low end, where equal buckets are too coarse for a median.
            inner[:3] = [low + (inner[3] - low) * 0.8**i for i in range(24, 0, -1)]
        return tuple(sorted({low, *inner, high}))

    @model_validator(mode="after")
    def _values_are_bounded(self) -> Self:
        of_values = [stat for stat in self.stats if stat not in ("count", "users", "funnel")]
        described = [name for name in ("range", "buckets", "dimensions", "max_norm") if getattr(self, name)]
        if self.value is None and (of_values or described) and self.per_user != "count":
            raise FieldError("value", f"is missing; name the field that {[*of_values, *described][0]} is for")
        if self.buckets is not None and not self.has_histogram:
            raise FieldError("buckets", "has no use here; add histogram or a quantile to stats, or remove it")
        if self.dimensions or self.max_norm:
            self._check_vector(of_values)
        elif of_values and self.value_range is None:
            raise FieldError("range", f"is missing; {of_values[0]} needs range = [low, high], chosen without the data")
        if self.range and isinstance(self.buckets, tuple):
            low, high = self.range
            if self.buckets[0] < low or self.buckets[-1] > high:
                raise FieldError("buckets", f"reach outside range [{low:g}, {high:g}]; widen or remove range")
        return self

    def _check_vector(self, of_values: list[str]) -> None:
        for name in ("dimensions", "max_norm"):
            if getattr(self, name) is None:
                raise FieldError(name, "is missing; a vector value needs both dimensions and max_norm")
        if self.range is not None:
            raise FieldError("range", "is for a single number; a vector is bounded by max_norm, so remove it")
        for stat in of_values:
            if stat not in ("sum", "mean"):
                raise FieldError("stats", f"{stat} is not defined for a vector; use sum or mean")

    @model_validator(mode="after")
    def _per_user_has_a_value(self) -> Self:
        if self.per_user is None:
            return self
        if self.dimensions:
            raise FieldError("per_user", "is for a single number; a user's vectors are added up already, so remove it")
        if set(self.stats) <= {"count", "users"}:
            raise FieldError("per_user", "has no use here; add a statistic of the value, such as mean, or remove it")
        return self
