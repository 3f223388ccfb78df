"""How metrics divide a budget, so that none can starve another."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from stream_dp.errors import SpecError
from stream_dp.privacy.accounting.cost import UNITS, as_written, whole_units
from stream_dp.privacy.schedule import Schedule, check_dates, period_grid
from stream_dp.spec.model import Spec
from stream_dp.spec.times import format_instant

_MOST_KEPT = 0.9


@dataclass(frozen=True)
class Reservation:
    """A metric's units in each fresh period: `first`, and from each period that `later` names, the units beside it.

    They change where some metric of the budget starts, or has ended.
    """

    first: int
    later: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, units: Mapping[int, int]) -> Reservation:
        """From the units of period 0, and of each period in which they may change."""
        steps = itertools.pairwise(sorted(units.items()))
        return cls(units[0], tuple(step for before, step in steps if step[1] != before[1]))

    def at(self, period: int) -> int:
        return next((units for since, units in reversed(self.later) if since <= period), self.first)

    def but_in(self, period: int, units: int) -> Reservation:
        return Reservation.of({0: self.first, **dict(self.later), period: units, period + 1: self.at(period + 1)})

    @property
    def least(self) -> int:
        """In a period in which the metric has a share."""
        return min(filter(None, (self.first, *dict(self.later).values())), default=0)

    @property
    def most(self) -> int:
        return max([self.first, *dict(self.later).values()])


def reserve(
    shares: Mapping[str, float | None], available: int, spent: Mapping[str, int], kept: int = 0
) -> dict[str, int]:
    """The units that each metric may spend in a period, counting what it has spent there already.

    A stated share is a fraction of the whole budget. Metrics without one split the unspent rest equally, but for
    what is `kept` back. If earlier spending leaves too little for the stated shares, they shrink in proportion.
    """
    used = {name: spent.get(name, 0) for name in shares}
    unspent = max(available - sum(used.values()), 0)
    wanted = {
        name: max(whole_units(as_written(share)) - used[name], 0) for name, share in shares.items() if share is not None
    }
    asked = sum(wanted.values())
    if asked > unspent:
        wanted = {name: units * unspent // asked for name, units in wanted.items()}
    if any(used.values()) and kept > (rest := max(unspent - asked, 0)) * _MOST_KEPT:
        # Late in a period, a reserve must not take all that the running metrics have left.
        kept = int(rest * _MOST_KEPT)
    equal = max(unspent - asked - kept, 0) // max(len(shares) - len(wanted), 1)
    return {name: used[name] + wanted.get(name, equal) for name in shares}


def account_name(stream: str, metric: str) -> str:
    """A metric's name within a budget, which several streams may share."""
    return f"{stream}/{metric}"


def stated_shares(specs: Sequence[Spec]) -> dict[str, float | None]:
    return {account_name(s.stream.name, name): m.share for s in specs for name, m in s.metrics.items()}


def kept_back(specs: Sequence[Spec]) -> int:
    """The units that no metric gets unless it states a share. Of specs that share a budget, the largest counts."""
    return max(whole_units(as_written(spec.budget.reserve)) for spec in specs)


def divide_period(specs: Sequence[Spec], available: int = UNITS, when: str = "") -> dict[str, int]:
    """Divide a fresh period of one budget among all the metrics of these specs. `when` names it in an error."""
    shares = stated_shares(specs)
    stated = sum(as_written(share) for share in shares.values() if share is not None)
    others = "" if available == UNITS else f", and other streams hold {1 - available / UNITS:.6g} of it"
    if kept_back(specs):
        others += f", and budget.reserve keeps back {kept_back(specs) / UNITS:g}"
    remedy = "lower a share" + (" here, or in their specs and register those first" if available < UNITS else "")
    reserved = reserve(shares, available, {}, kept_back(specs))
    for spec in specs:
        for name, metric in spec.metrics.items():
            too_much = metric.share is not None and stated * UNITS > available + len(shares)
            if too_much or (metric.share is None and reserved[account_name(spec.stream.name, name)] == 0):
                fault = "more than there is" if too_much else "which leaves nothing for this metric"
                raise SpecError(
                    f"{spec.source}: metrics.{name}.share: the stated shares add up to {float(stated):g} of "
                    f"budget {spec.budget.name}{when}{others}, {fault}; {remedy}"
                )
    return reserved


def reserve_shares(specs: Sequence[Spec], others: Sequence[Reservation] = ()) -> dict[str, Reservation]:
    """Divide every period among the metrics that have windows in it. `others` is what other streams hold.

    The budget's start is settled. Raises `SpecError` for dates that it does not cover, and shares that do not fit.
    """
    dated = {}
    for spec in specs:
        for name in (name for name, metric in spec.metrics.items() if metric.dates):
            check_dates(spec, name)
            dated[account_name(spec.stream.name, name)] = Schedule.of(spec, name)
    changes = {0, *(period for each in others for period, _ in each.later)}
    changes |= {each.own_periods.start for each in dated.values()}
    changes |= {each.own_periods.stop for each in dated.values() if each.until is not None}

    def running(spec: Spec, period: int) -> Spec:
        own = {name: dated.get(account_name(spec.stream.name, name)) for name in spec.metrics}
        names = (name for name, schedule in own.items() if schedule is None or period in schedule.own_periods)
        return replace(spec, metrics={name: spec.metrics[name] for name in names})

    divided, periods = {}, period_grid(specs[0].budget, specs[0].stream.timezone)
    for period in changes if specs[0].budget.renew else (0,):
        available = UNITS - sum(each.at(period) for each in others)
        when = f" in the period from {format_instant(periods.start(period))}" * (len(changes) > 1)
        divided[period] = divide_period([running(spec, period) for spec in specs], available, when)
    return {
        account: Reservation.of({period: units.get(account, 0) for period, units in divided.items()})
        for account in stated_shares(specs)
    }
