"""A budget's hashes, read as accounts: what each metric has reserved and spent in each period."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.schedule import Grid, Schedule, period_grid
from stream_dp.privacy.spending import WAYS
from stream_dp.privacy.spending.shares import Reservation
from stream_dp.spec.model import Budget
from stream_dp.spec.pins import pinned_budget
from stream_dp.spec.times import Span
from stream_dp.store.keys import BudgetKeys
from stream_dp.store.ledger.ledger import Ledger


def with_prefix(fields: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): value for name, value in fields.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class AccountTerms:
    """What a metric registered with its budget. `fixed` is a window's cost in units, if the spec fixes it.

    `earlier` has [until, fixed, mode, max_windows] for each earlier revision, which has the windows before `until`.
    `start` and `end` are the metric's own, if it has them.
    """

    share: float | None
    window: str
    timezone: str
    fixed: int | None
    mode: str | None = None
    max_windows: int | None = None
    earlier: list[list[Any]] = field(default_factory=list)
    start: int | None = None
    end: int | None = None

    @property
    def is_prepaid(self) -> bool:
        return WAYS[self.mode].prepaid

    @property
    def plans_what_is_left(self) -> bool:
        return WAYS[self.mode].plans_what_is_left

    def at(self, window: int) -> AccountTerms:
        for until, fixed, mode, max_windows in self.earlier:
            if window < until:
                return replace(self, fixed=fixed, mode=mode, max_windows=max_windows)
        return self


@dataclass(frozen=True)
class Accounts:
    """The budget's own hash, and those of some of its periods."""

    name: str
    fields: Mapping[str, str]
    periods: Mapping[int, Mapping[str, str]]

    @classmethod
    def read(cls, ledger: Ledger, name: str) -> Accounts:
        """With every period that has a release."""
        keys = BudgetKeys(name)
        indices: list[int] = []
        while True:
            fields, *periods = ledger.read([keys.budget, *map(keys.period, indices)])
            charged = sorted(map(int, with_prefix(fields, "charges:")))
            if charged == indices:
                return cls(name, fields, dict(zip(indices, periods, strict=True)))
            indices = charged

    @cached_property
    def _pinned(self) -> tuple[Budget, str]:
        return pinned_budget(self.name, json.loads(self.fields["pin"]))

    @property
    def budget(self) -> Budget:
        return self._pinned[0]

    @property
    def grid(self) -> Grid:
        return period_grid(*self._pinned)

    @cached_property
    def terms(self) -> dict[str, AccountTerms]:
        """The accounts of the metrics that are in their stream's current spec."""
        return {name: AccountTerms(**json.loads(text)) for name, text in with_prefix(self.fields, "terms:").items()}

    def schedule(self, account: str) -> Schedule:
        terms, periods = self.terms[account], self.grid
        origin = periods.origin if terms.start is None else terms.start
        windows = Grid(origin, Span.parse(terms.window), terms.timezone, periods.keeps_midnight)
        return Schedule(windows, periods, self.budget.renew, until=terms.end)

    def _period(self, period: int) -> Mapping[str, str]:
        return self.periods.get(period, {})

    def spenders(self, period: int) -> list[str]:
        """Every account with a release in the period, also of metrics since removed."""
        return list(with_prefix(self._period(period), "loss:"))

    def spent(self, period: int, account: str | None = None) -> Cost:
        suffix = f":{account}" if account else ""
        return Cost(*(int(self._period(period).get(name + suffix, 0)) for name in ("loss", "delta", "threshold")))

    def reservation(self, account: str) -> Reservation:
        later = json.loads(self.fields.get(f"reserved_later:{account}", "[]"))
        return Reservation(int(self.fields.get(f"reserved:{account}", 0)), tuple(map(tuple, later)))

    def reserved(self, period: int, account: str) -> int:
        """A period's own figure, set when shares changed during it, overrides the budget's."""
        return int(self._period(period).get(f"reserved:{account}") or self.reservation(account).at(period))

    def has_ended(self, period: int, account: str) -> bool:
        """Whether the metric's own end is in this period, and all its windows there are released."""
        if account not in self.terms or self.terms[account].end is None:
            return False
        schedule = self.schedule(account)
        return schedule.ends_in(period) and self.released(period, account) >= len(schedule.in_period(period))

    def held(self, account: str) -> Reservation:
        """What other streams must leave to the account. Once it has ended, that is only what it spent."""
        if self.terms[account].end is not None and self.has_ended(
            last := self.schedule(account).own_periods[-1], account
        ):
            return self.reservation(account).but_in(last, self.spent(last, account).largest)
        held = self.reservation(account)
        # What an ended metric left has gone to others, in that period alone.
        for period in (each for each in self.periods if any(self.has_ended(each, other) for other in self.terms)):
            held = held.but_in(period, max(held.at(period), self.reserved(period, account)))
        return held

    def window_units(self, period: int, account: str, scheduled: int) -> int:
        replanned = self._period(period).get(f"units:{account}")
        return int(replanned) if replanned else self.reserved(period, account) // max(scheduled, 1)

    def released(self, period: int, account: str) -> int:
        return int(self._period(period).get(f"windows:{account}", 0))

    def through(self, period: int, account: str) -> int:
        """One past the latest window released in the period, or 0."""
        return int(self._period(period).get(f"through:{account}", 0))


def rounded(number: float) -> float:
    return float(f"{number:.7g}")


def gauge(budget: Budget, spent: Cost) -> dict[str, Any]:
    """The `budget` object of a release."""
    return {
        "name": budget.name,
        "epsilon": budget.epsilon,
        "delta": budget.delta,
        "epsilon_spent": min(rounded(budget.rule().spent(spent)[0]), budget.epsilon),
        "fraction_left": round(1 - spent.largest / UNITS, 9),
    }
