"""Accepts a changed metric under its own name, from a window that is chosen by the clock and the releases alone.

That window is recorded. Which windows hold events is a secret, so it must never be what decides.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from stream_dp.errors import DefinitionChangedError, LedgerError
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.spec import pins
from stream_dp.spec.default_bounds import bounds_that_cut
from stream_dp.spec.metric.decides import Decides
from stream_dp.spec.model import Spec
from stream_dp.spec.revisions import Revision, label_of, revisions_of
from stream_dp.spec.text import KEY_SEPARATOR
from stream_dp.spec.times import format_instant
from stream_dp.store.keys import LEDGER, StreamKeys
from stream_dp.store.ledger import definitions
from stream_dp.store.ledger.accounts import with_prefix
from stream_dp.store.ledger.change import Change
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.releases import ReleaseStore

_KEYS_NAMED = 8


@dataclass(frozen=True)
class Superseded:
    """A pin that holds for the windows before `until`."""

    pin: pins.Pin
    until: int


def superseded(stored: Mapping[str, str], metric: str) -> list[Superseded]:
    """Oldest first, from the fields of the stream's hash."""
    return [Superseded(**each) for each in json.loads(stored.get(f"superseded:{metric}", "[]"))]


def latest_amendments(ledger: Ledger) -> dict[str, str]:
    """By stream. A process that sees its stream's change must stop, as it would log events by the old definition."""
    return with_prefix(ledger.read([LEDGER])[0], "amended:")


@dataclass(frozen=True)
class MetricPinner:
    """For one stream, whose hash holds `stored`. `serving_at` is the time, if the caller is `serve`."""

    ledger: Ledger
    spec: Spec
    stored: Mapping[str, str]
    change: Change
    may_amend: bool
    serving_at: int | None

    def pin_all(self) -> dict[str, list[Revision]]:
        if not self.may_amend:
            self._refuse_automatic_bounds_by_default()
        return {name: self.pin(name) for name in self.spec.metrics}

    def _refuse_automatic_bounds_by_default(self) -> None:
        """Earlier versions pinned bounds of 1 for a metric that stated none. One error names all such metrics."""
        additions = []
        for name, metric in self.spec.metrics.items():
            pinned = json.loads(self.stored.get(f"metric:{name}", "{}"))
            is_new_default = name in self.spec.automatic_by_default and "bounds" not in pinned
            if is_new_default and pinned | {"bounds": "auto"} == pins.metric_pin(self.spec, name):
                lines = " and ".join(f"`{bound} = {pinned[bound]}`" for bound in bounds_that_cut(metric))
                additions.append(f"{lines} to [metrics.{name}]")
        if additions:
            raise DefinitionChangedError(
                f"{self.spec.source}: a metric that states no bounds has automatic ones, but the ledger pinned fixed "
                f"bounds. To keep those, add {'; '.join(additions)}. Or pass --amend to have automatic bounds from a "
                "later window on, with the same history and share"
            )

    def pin(self, name: str) -> list[Revision]:
        """Add to `change` whatever the metric needs stored, and return its revisions."""
        spec, keys = self.spec, StreamKeys(self.spec.stream.name)
        current, history = pins.metric_pin(spec, name), superseded(self.stored, name)
        pinned = json.loads(self.stored[f"metric:{name}"]) if f"metric:{name}" in self.stored else current
        earlier = [self._earlier(name, number, each.pin) for number, each in enumerate(history, 1)]
        if pinned != current:
            self._refuse_what_is_fixed(name, pinned, current)
            before = self._earlier(name, len(history) + 1, pinned) if self.may_amend or self._is_kept(name) else None
            described = self._describe(name, pinned, current, before)
            if before is None or not self.may_amend:
                raise DefinitionChangedError(
                    f"{spec.source}: {described}. Restore it, or pass --amend to change the metric from a later "
                    "window on, with its history and its share"
                )
            first = self._first_window(name, before, history[-1].until if history else 0)
            history, earlier = [*history, Superseded(pinned, first)], [*earlier, before]
            self.change.set(keys.stream, self.stored, f"superseded:{name}", json.dumps(list(map(asdict, history))))
            self.change.fields[LEDGER, f"amended:{keys.name}"] = label_of(name, len(history) + 1)
            start = format_instant(Schedule.of(spec, name).start(first))
            self.change.notices.append(f"amended {described}. Revision {len(history) + 1} has the windows from {start}")
        if pinned != current or f"metric:{name}" not in self.stored:
            self.change.fields[keys.stream, f"metric:{name}"] = json.dumps(current)
        if pinned != current or not self._is_kept(name):
            self.change.fields[keys.stream, f"kept:{name}"] = "1"
            self.change.fields[keys.definitions, label_of(name, len(history) + 1)] = definitions.beside_pin(spec, name)

        return revisions_of(name, [*earlier, spec], [each.until for each in history])

    def _is_kept(self, name: str) -> bool:
        """Whether the ledger has all of the metric's current definition, and not only its pin."""
        return f"kept:{name}" in self.stored

    def _earlier(self, name: str, number: int, pin: pins.Pin) -> Spec:
        stream, label = self.spec.stream.name, label_of(name, number)
        if definition := definitions.stored(self.ledger, stream, label, pin, self._is_kept(name)):
            earlier = definition.within(self.spec, name)
            if pins.metric_pin(earlier, name) == pin:
                if not self._is_kept(name):
                    self.change.fields[StreamKeys(stream).definitions, label] = definitions.beside_pin(earlier, name)
                return earlier
        elif not self._is_kept(name):
            raise self.spec.error(
                f"metrics.{name}",
                "cannot be amended yet, as the ledger does not know its earlier keys. Register the earlier spec once "
                "with this version (`serve --register-only`), and then amend",
            )
        raise LedgerError(f"the ledger has lost an earlier definition of {stream}/{name}; bring it back")

    def _refuse_what_is_fixed(self, name: str, pinned: pins.Pin, current: pins.Pin) -> None:
        # Both revisions read the value's field for a while, and it is read once, as one shape.
        fixed = [*pins.entries_that(Decides.SCHEDULE), *["dimensions"] * (pinned.get("value") == current.get("value"))]
        if described := pins.describe_differences(f"metrics.{name}", pinned, current, fixed):
            raise DefinitionChangedError(
                f"{self.spec.source}: {described}. That cannot be amended: restore it, or give the changed metric a "
                "new name"
            )
        if described := pins.describe_differences(
            f"metrics.{name}", pinned, current, pins.entries_that(Decides.ENTRIES)
        ):
            raise DefinitionChangedError(
                f"{self.spec.source}: {described}. Users have entered by the pinned rule, so that cannot be amended: "
                "restore it, or give the changed metric a new name"
            )

    def _describe(self, name: str, pinned: pins.Pin, current: pins.Pin, before: Spec | None) -> str:
        fields = [field for field in current | pinned if field != "key_counts"]
        if before is None or pinned.get("keys") == current.get("keys") or pinned["by"] != current["by"]:
            return pins.describe_differences(f"metrics.{name}", pinned, current, fields)
        was, now = (_listed(each, name) for each in (before, self.spec))
        moves = []
        for verb, one, other in (("adds", now, was), ("drops", was, now)):
            if keys := [key for key in one if key not in other]:
                more = f" and {len(keys) - _KEYS_NAMED:,} more" if len(keys) > _KEYS_NAMED else ""
                moves.append(f"{verb} {', '.join(keys[:_KEYS_NAMED])}{more}")
        others = pins.describe_differences(f"metrics.{name}", pinned, current, [f for f in fields if f != "keys"])
        return "; ".join(
            filter(None, [f"metrics.{name}.keys: {' and '.join(moves) or 'are in another order'}", others])
        )

    def _first_window(self, name: str, before: Spec, not_before: int) -> int:
        spec, schedule = self.spec, Schedule.of(self.spec, name)
        first = max(not_before, ReleaseStore(self.ledger, spec.stream.name).through(name))
        served_until = self.serving_at
        if served_until is None and f"next:{name}" in self.stored:
            served_until = int(self.stored["served_until"]) * 10**6
        if served_until is not None:
            first = max(first, self._first_unlogged(name, served_until))
        if any(spending_for(each.metrics[name]).prepaid for each in (before, spec)):
            # A period that is paid for at once is one mechanism, and cannot change halfway.
            first = schedule.in_period(schedule.period_of(first - 1) + 1).start if first else 0
        if first >= schedule.stop and schedule.until is not None:
            raise spec.error(
                f"metrics.{name}",
                f"an amendment could take effect only once the metric has ended ({format_instant(schedule.until)}). "
                "Restore the metric, or give the changed one a new name and dates",
            )
        if first >= schedule.stop:
            raise spec.error(
                f"metrics.{name}",
                f"an amendment could take effect only from {format_instant(schedule.start(first))}, and the budget "
                "has no window from then on. Restore the metric, or start a new stream and budget",
            )
        return first

    def _first_unlogged(self, name: str, served_until: int) -> int:
        """The first window that has no event which was accepted up to that time."""
        schedule = Schedule.of(self.spec, name)
        step = schedule.windows.index(served_until + self.spec.stream.max_ahead.typical) + 1
        return step + schedule.steps - 1 if step > 0 else 0

    def old_cap_before(self, name: str) -> int:
        """The first window that an older version cannot have served. It is settled when this one first registers."""
        key, field = StreamKeys(self.spec.stream.name).stream, f"old_cap_before:{name}"
        if field in self.stored:
            return int(self.stored[field])
        first = 0
        if f"metric:{name}" in self.stored and "served_until" in self.stored:
            # An older leader may be at work until this change is written, which also migrates the ledger.
            self.change.expected[key, "served_until"] = self.stored["served_until"]
            first = self._first_unlogged(name, max(int(self.stored["served_until"]) * 10**6, self.ledger.server.now()))
        self.change.expected[key, field] = ""
        self.change.fields[key, field] = str(first)
        return first


def _listed(spec: Spec, name: str) -> dict[str, None]:
    """The listed keys as an operator wrote them: field by field, or the rows of a file."""
    if (keys := spec.metrics[name].keys) and len(keys) > 1:
        return dict.fromkeys(f"{field} = {value!r}" for field, values in keys.items() for value in values)
    return dict.fromkeys(repr(key.replace(KEY_SEPARATOR, ", ")) for key in spec.listed_keys(name))
