"""What the ledger pins of a spec: everything but `share`, `margin`, `reserve` and `grace`, as plain JSON values.

A field that is unset is left out, so a field added by a later version does not disturb stored pins.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from stream_dp.errors import DefinitionChangedError
from stream_dp.spec.fields import Table
from stream_dp.spec.metric import Metric
from stream_dp.spec.metric.decides import QUESTION, Decides, fields_that
from stream_dp.spec.model import Budget, Format2Budget, Spec
from stream_dp.spec.times import format_instant, parse_instant

Pin = dict[str, Any]

_READING = ("encoding", "quoting", "records")
# In a metric's pin: all that decides a user's entry, but is stated outside the `entry` table.
ENTRY_READS = "entry.reads"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _plain(table: Table, leave_out: tuple[str, ...]) -> Pin:
    values = {
        field.alias or name: _plain(value, ()) if isinstance(value, Table) else value
        for name, field in type(table).model_fields.items()
        if name not in leave_out and (value := getattr(table, name)) is not None and value is not False
    }
    # A length of time and an expression are pinned as text.
    pin: Pin = json.loads(json.dumps(values, default=str))
    return pin


def budget_pin(spec: Spec) -> Pin:
    pin = _plain(spec.budget, ("name", "reserve"))
    if spec.budget.start is not None:
        pin["start"] = format_instant(spec.budget.start)
    # Streams that share a budget must agree on where its periods end.
    if not spec.budget.period.nanos:
        pin["timezone"] = spec.stream.timezone
    return pin | ({"keeps_midnight": True} if spec.budget.keeps_midnight else {})


def pinned_budget(name: str, pin: Pin) -> tuple[Budget, str]:
    """The budget that a pin describes, and the time zone of its periods."""
    table = {**pin, "name": name, "start": parse_instant(pin["start"])}
    timezone = table.pop("timezone", "UTC")
    return (Budget if table.pop("keeps_midnight", False) else Format2Budget).model_validate(table), timezone


def stream_pin(spec: Spec) -> Pin:
    stream, pin = spec.stream, _plain(spec.stream, ("name", "grace", *_READING))
    return pin | {"budget": spec.budget.name} | _derived(spec, [stream.user, stream.time])


def reading_pin(spec: Spec) -> Pin:
    """How the input is cut into rows. Unlike the rest of the stream, it can be amended."""
    return {name: value for name in _READING if (value := getattr(spec.stream, name)) is not None}


def _derived(spec: Spec, used: Iterable[str | None]) -> Pin:
    """An expression is pinned with whatever uses it, with the derived fields inside it written out."""
    texts = {name: str(spec.derived[name]) for name in used if name and name in spec.derived}
    return {"fields": texts} if texts else {}


def metric_pin(spec: Spec, name: str) -> Pin:
    metric = spec.metrics[name]
    # The listed keys are pinned by their digest, wherever they are listed.
    pin = _plain(metric, (*Metric.model_fields.keys() - fields_that(Metric, Decides.PIN), "keys", "keys_file"))
    pin |= {date: format_instant(pin[date]) for date in ("start", "end") if date in pin}
    pin["stats"] = sorted(metric.stats)
    pin["where"] = {by: sorted(values) for by, values in metric.where.items()}
    if name in spec.conditions:
        pin["where"] = str(spec.conditions[name])
    pin |= _derived(spec, metric.fields_read)
    if metric.entry:
        # Without a condition of its own, `entry` goes by the metric's.
        rows = {} if metric.entry.where else {"where": pin["where"], "each": metric.each}
        derived = _derived(spec, [*metric.entry_fields, *(metric.where if rows else ())])
        pin[ENTRY_READS] = {"remembers": list(metric.entry_fields), **rows, **derived}
    if metric.listed_by or not metric.discover:
        keys = spec.listed_keys(name)
        pin["keys"] = f"{len(keys)} keys, digest {digest(keys)}"
    if metric.totals and metric.keys:
        pin["key_counts"] = {by: len(values) for by, values in metric.keys.items()}
    return pin


def entries_that(decide: Decides) -> list[str]:
    """The entries of a metric's pin that decide this. `fields` has the expressions behind the fields that it names."""
    beside = [*["fields"] * (decide in QUESTION), *[ENTRY_READS] * (decide == Decides.ENTRIES)]
    return [*fields_that(Metric, decide).values(), *beside]


def differ_in(decide: Decides, one: Pin, other: Pin) -> bool:
    return any(one.get(name) != other.get(name) for name in entries_that(decide))


def first_difference(one: Pin, other: Pin) -> str | None:
    return next((name for name in {**other, **one} if one.get(name) != other.get(name)), None)


def describe_differences(table: str, pinned: Pin, current: Pin, names: Iterable[str]) -> str:
    """Empty if they agree in all these fields."""
    found = []
    for name in (name for name in names if pinned.get(name) != current.get(name)):
        was, now = (json.dumps(pin[name]) if name in pin else "unset" for pin in (pinned, current))
        path = f"{table}.{name}"
        path = {"stream.budget": "budget.name", "budget.timezone": "stream.timezone"}.get(path, path)
        found.append(f"{path}: is {now}, but the ledger pinned {was}")
    return "; ".join(found)


def check_unchanged(spec: Spec, table: str, pinned: Pin, current: Pin) -> None:
    """For the stream and the budget, which cannot be amended."""
    if described := describe_differences(table, pinned, current, current | pinned):
        raise DefinitionChangedError(
            f"{spec.source}: {described}. Restore it, or start a new stream and budget under new names, whose privacy "
            "loss adds to this one's"
        )
