"""A `[metrics.NAME]` table."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from stream_dp.privacy.accounting.cost import Noise
from stream_dp.spec import fields
from stream_dp.spec.fields import FieldError, Table
from stream_dp.spec.levels import check_totals, parse_discover, parse_totals
from stream_dp.spec.text import KEY_SEPARATOR
from stream_dp.spec.times import Span

MAX_BUCKETS = 10_000
# The most steps in a rolling window.
MAX_STEPS = 2000
DEFAULT_BUCKETS = 50
STATS = ("count", "users", "sum", "mean", "variance", "histogram", "median")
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


def _remember(value: object) -> bool | int:
    if not isinstance(value, bool) and not (isinstance(value, int) and 1 <= value <= 1_000_000):
        raise ValueError("must be true, or the windows under the threshold after which a key is forgotten, such as 30")
    return value


class Metric(Table):
    window: fields.Length
    stats: Annotated[tuple[str, ...], PlainValidator(_stats)]
    every: fields.Length | None = None
    by: fields.FieldNames = ()
    keys: fields.TextsByField | None = None
    keys_file: str | None = None
    discover: Annotated[bool | tuple[str, ...], PlainValidator(parse_discover)] = False
    remember: Annotated[bool | int, PlainValidator(_remember)] = False
    totals: Annotated[tuple[tuple[str, ...], ...], PlainValidator(parse_totals)] | None = None
    # The loader puts `other` last in each list of keys.
    other: Annotated[str, PlainValidator(fields.key_text)] | None = None
    # A `where` that is an expression is in `Spec.conditions`, and this is then empty.
    where: fields.TextsByField = Field(default_factory=dict)
    each: fields.FieldName | None = None
    value: fields.FieldName | None = None
    per_user: Annotated[str, fields.one_of(("max", "min", "sum", "mean", "count"))] | None = None
    range: Annotated[tuple[float, float], PlainValidator(_range)] | None = None
    buckets: Annotated[int | tuple[float, ...], PlainValidator(_buckets)] | None = None
    dimensions: Annotated[int, fields.whole(1_000_000)] | None = None
    max_norm: Annotated[float, fields.between(1e-100, 1e100)] | None = None
    # A spec calls it `bounds`, which here is the range of a value.
    bounding: Annotated[str, fields.one_of(("auto",))] | None = Field(None, alias="bounds")
    max_keys: Annotated[int, fields.whole(1_000_000)] = 1
    max_events: Annotated[int, fields.whole(1_000_000)] = 1
    max_windows: Annotated[int, fields.whole(1_000_000)] | None = None
    cumulative: bool = False
    share: Annotated[float, fields.between(1e-9, 1)] | None = None
    epsilon: fields.Epsilon | None = None
    delta: fields.Delta | None = None
    noise: Annotated[Noise, fields.one_of(("gaussian", "laplace"))] = "gaussian"

    @property
    def mode(self) -> Literal["allowance", "cumulative", "auto"] | None:
        """How users are bounded across windows, if they are. The first two are charged their whole share up front."""
        if self.bounding:
            return "auto"
        return "cumulative" if self.cumulative else "allowance" if self.max_windows else None

    @property
    def mode_field(self) -> str:
        """The field of the spec that sets `mode`."""
        return "bounds" if self.bounding else "cumulative" if self.cumulative else "max_windows"

    @property
    def step(self) -> Span:
        """The time from the end of one window to the end of the next."""
        return self.every or self.window

    @property
    def steps(self) -> int:
        """How many steps a window has, and so in how many windows an event counts."""
        return self.window.typical // self.step.typical

    @property
    def listed_by(self) -> tuple[str, ...]:
        """The fields of `by` whose values are listed. The others are discovered."""
        discovered = self.by if self.discover is True else self.discover or ()
        return tuple(name for name in self.by if name not in discovered)

    @property
    def event_limits(self) -> tuple[int, int]:
        """(keys, events): a user counts whole if their counts are no longer than those events on each of those keys."""
        return self.max_keys, self.max_events

    @property
    def levels(self) -> tuple[Metric, ...]:
        """The metric itself, and then each level of its `totals`."""
        return self, *(CoarserLevel.of(self, by) for by in self.totals or ())

    @property
    def finest(self) -> Metric:
        """The metric that this is a level of."""
        return self

    def keys_among(self, listed: Sequence[str]) -> Sequence[str]:
        """This level's listed keys, given those of the finest level."""
        return listed

    @property
    def quantiles(self) -> tuple[str, ...]:
        return tuple(stat for stat in self.stats if quantile_level(stat) is not None)

    @property
    def has_histogram(self) -> bool:
        return "histogram" in self.stats or bool(self.quantiles)

    @property
    def bounds(self) -> tuple[float, float] | None:
        """What a value is clamped to: `range`, or else the outer bucket edges."""
        if self.range is None and isinstance(self.buckets, tuple):
            return self.buckets[0], self.buckets[-1]
        return self.range

    @property
    def edges(self) -> tuple[float, ...]:
        """Bucket i holds edges[i] ≤ x < edges[i + 1], and the last one its upper edge too."""
        if not self.has_histogram or self.bounds is None:
            return ()
        low, high = self.bounds
        if isinstance(self.buckets, tuple):
            return tuple(sorted({low, *self.buckets, high}))
        count = self.buckets or DEFAULT_BUCKETS
        inner = [(low * (count - i) + high * i) / count for i in range(1, count)]
        if self.buckets is None and "histogram" not in self.stats and low >= 0:
            # Latencies and sizes crowd at the low end, where equal buckets are too coarse for a median.
            inner[:3] = [low + (inner[3] - low) * 0.8**i for i in range(24, 0, -1)]
        return tuple(sorted({low, *inner, high}))

    @model_validator(mode="after")
    def _keys_are_public_or_paid_for(self) -> Self:
        sources = [name for name in ("keys", "keys_file", "discover") if getattr(self, name)]
        if not self.by and sources:
            raise FieldError("by", f'is missing; name the fields that {sources[0]} is for: by = ["…"]')
        if self.by and not sources:
            raise FieldError("keys", f"is missing; list keys.{self.by[0]} = […], or set keys_file or discover = true")
        for name in self.discover if isinstance(self.discover, tuple) else ():
            if name not in self.by:
                raise FieldError("discover", f"{name!r} is not a field of `by`; {fields.suggestion(name, self.by)}")
        if self.discover and self.listed_by:
            sources.remove("discover")
            if not sources:
                raise FieldError(f"keys.{self.listed_by[0]}", "is missing; list its values, or add it to discover")
        if len(sources) > 1:
            remedy = 'name only the fields to discover, as in discover = ["page"]' if sources[1] == "discover" else ""
            raise FieldError(sources[1], f"cannot stand beside {sources[0]}; {remedy or 'keep one of them'}")
        for name in self.keys or ():
            if name not in self.by:
                raise FieldError(f"keys.{name}", f"is not a field of `by`; {fields.suggestion(name, self.by)}")
            if name not in self.listed_by:
                raise FieldError(f"keys.{name}", "is in discover too; remove it from one of them")
        for name in self.listed_by if self.keys else ():
            if name not in (self.keys or ()):
                raise FieldError(f"keys.{name}", "is missing; list the values of every field of `by`")
        if self.remember and not self.discover:
            raise FieldError("remember", "has no use without discover, since listed keys are always shown; remove it")
        if self.discover and self.noise != "gaussian":
            raise FieldError("discover", "needs Gaussian noise and a budget with delta above 0; list the keys")
        return self

    @model_validator(mode="after")
    def _other_and_each_have_a_use(self) -> Self:
        if self.other and not self.listed_by:
            raise FieldError("other", "stands for the values that are not listed, and no field here is listed")
        if self.each and self.dimensions:
            raise FieldError("each", "cannot stand beside dimensions; a vector counts once for its row")
        return self

    @model_validator(mode="after")
    def _values_are_bounded(self) -> Self:
        of_values = [stat for stat in self.stats if stat not in ("count", "users")]
        described = [name for name in ("range", "buckets", "dimensions", "max_norm") if getattr(self, name)]
        if self.value is None and (of_values or described) and self.per_user != "count":
            raise FieldError("value", f"is missing; name the field that {[*of_values, *described][0]} is for")
        if self.buckets is not None and not self.has_histogram:
            raise FieldError("buckets", "has no use here; add histogram or a quantile to stats, or remove it")
        if self.dimensions or self.max_norm:
            self._check_vector(of_values)
        elif of_values and self.bounds is None:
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
    def _steps_make_a_window(self) -> Self:
        if self.every is None:
            return self
        if bool(self.every.months) != bool(self.window.months):
            raise FieldError("every", 'cannot divide window, as months differ in length; use days, such as "28d"')
        if self.every.typical >= self.window.typical:
            raise FieldError("every", f"must be shorter than window ({self.window}); shorten it, or remove it")
        if self.window.typical % self.every.typical:
            raise FieldError("every", f"must divide window ({self.window}) evenly; change one of them")
        if self.steps > MAX_STEPS:
            raise FieldError(
                "every", f"gives a window {self.steps:,} steps, and the limit is {MAX_STEPS:,}; lengthen it"
            )
        if self.cumulative:
            raise FieldError("every", "cannot stand beside cumulative: overlapping windows do not add up; remove one")
        return self

    @model_validator(mode="after")
    def _totals_fit(self) -> Self:
        if self.totals:
            check_totals(self.totals, self.by)
            if self.max_events * self.max_keys > (most := 2**20 if self.cumulative else 10**9):
                raise FieldError("max_events", f"times max_keys can be at most {most:,} with totals; lower one")
        return self

    @model_validator(mode="after")
    def _per_user_has_a_value(self) -> Self:
        if self.per_user is None:
            return self
        if self.dimensions:
            raise FieldError("per_user", "is for a single number; a user's vectors are added up already, so remove it")
        if set(self.stats) <= {"count", "users"}:
            raise FieldError("per_user", "has no use here; add a statistic of the value, such as mean, or remove it")
        if self.max_events > 1 and not self.cumulative:
            raise FieldError("max_events", "has no use with per_user, which makes one event of a user's; remove it")
        return self

    @model_validator(mode="after")
    def _a_fixed_cost_is_complete(self) -> Self:
        if self.delta is not None and self.epsilon is None:
            raise FieldError("epsilon", "is missing; a fixed cost needs epsilon beside delta")
        if self.epsilon is not None and self.noise == "gaussian" and not self.delta:
            raise FieldError("delta", "must be above 0 for a fixed cost with Gaussian noise; add delta = 1e-9")
        if self.noise == "laplace" and self.delta:
            raise FieldError("delta", "has no use with Laplace noise, which is pure; remove it")
        return self

    @model_validator(mode="after")
    def _a_mode_has_what_it_needs(self) -> Self:
        if self.mode is None:
            return self
        name = self.mode_field
        if self.bounding:
            self._check_automatic()
        if self.cumulative and self.max_windows:
            raise FieldError("max_windows", "has no use with cumulative, whose bounds cover the period; remove it")
        if self.noise != "gaussian":
            raise FieldError(name, "needs Gaussian noise, and a budget with delta above 0")
        if self.epsilon is not None:
            raise FieldError("epsilon", f"cannot stand beside {name}, which is charged its whole share; use share")
        if self.cumulative and (self.dimensions or set(self.stats) - {"count", "sum", "mean"}):
            raise FieldError("stats", "running totals are of count, and of sum and mean of a single number")
        if self.cumulative and self.max_events**2 * self.max_keys > 2**40:
            raise FieldError("max_events", "times the root of max_keys can be at most 1,048,576 here; lower one")
        return self

    def _check_automatic(self) -> None:
        if self.cumulative:
            raise FieldError("bounds", "cannot be automatic for running totals; remove it, and set max_events")
        if self.max_windows or self.max_events > 1:
            name = "max_windows" if self.max_windows else "max_events"
            raise FieldError(name, 'has no use with bounds = "auto", which replaces it; remove one of them')
        if self.epsilon is not None:
            raise FieldError(
                "epsilon", 'cannot stand beside bounds = "auto", where unused budget rolls over; use share'
            )

    @property
    def product_size(self) -> int:
        """How many keys the lists in `keys` multiply to."""
        return math.prod(len(values) for values in (self.keys or {}).values())


class CoarserLevel(Metric):
    """A level of a metric's `totals`. Its bounds let a user who is within the metric's own count whole."""

    parent: Metric

    @classmethod
    def of(cls, metric: Metric, by: tuple[str, ...]) -> CoarserLevel:
        listed = [name for name in by if name in metric.listed_by]
        changes: dict[str, Any] = {
            "by": by,
            "totals": None,
            "discover": tuple(name for name in by if name not in listed) or False,
            "keys": {name: metric.keys[name] for name in listed} if metric.keys else None,
            "keys_file": metric.keys_file if listed else None,
        }
        if metric.max_norm and metric.noise == "gaussian":
            # The sum of k vectors is at most √k times as long as they are together.
            changes["max_norm"] = metric.max_norm * math.sqrt(metric.max_keys)
        level = cls.model_construct(parent=metric, **(vars(metric) | changes))
        if level.discover or level.keys_file:
            return level
        return level.model_copy(update={"max_keys": min(level.max_keys, level.product_size)})

    @property
    def finest(self) -> Metric:
        return self.parent

    @property
    def event_limits(self) -> tuple[int, int]:
        if self.per_user and not self.cumulative:
            return self.max_keys, 1
        return 1, self.parent.max_events * self.parent.max_keys

    def keys_among(self, listed: Sequence[str]) -> Sequence[str]:
        columns = [self.parent.listed_by.index(name) for name in self.listed_by]
        rows = (key.split(KEY_SEPARATOR) for key in listed)
        return tuple(dict.fromkeys(KEY_SEPARATOR.join(row[i] for i in columns) for row in rows))
