"""Charges added up over time, for charts and monitoring. Each process reads every charge once."""

from __future__ import annotations

import json
import threading
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import Any

from stream_dp.privacy.accounting.cost import UNITS, Cost, Noise
from stream_dp.privacy.schedule import Grid
from stream_dp.reports.budgets import shown_period
from stream_dp.reports.comparison import epsilon_by_rule
from stream_dp.spec.times import format_instant, parse_instant
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.accounts import Accounts
from stream_dp.store.ledger.charges import Charge, charges_after
from stream_dp.store.ledger.ledger import Ledger

# A period is cut into this many slices, and a metric's line has at most one point in each.
_SLICES = 240


class _Period:
    def __init__(self, grid: Grid, index: int) -> None:
        self.index = index
        self.costs: Counter[tuple[str, Cost]] = Counter()
        self._start, self._length = grid.start(index), grid.start(index + 1) - grid.start(index)
        self._slices: defaultdict[str, dict[int, tuple[int, Cost]]] = defaultdict(dict)

    def add(self, charge: Charge) -> None:
        self.costs[charge.account, charge.cost] += 1
        end, slices = parse_instant(charge.end), self._slices[charge.account]
        position = (end - 1 - self._start) * _SLICES // self._length
        latest, cost = slices.get(position, (end, Cost()))
        slices[position] = max(latest, end), cost + charge.cost

    def lines(self, streams: Container[str] | None) -> tuple[list[dict[str, Any]], list[list[Any]]]:
        """The running spend of each metric of these streams, and that of all the other streams together."""
        lines = []
        others: list[tuple[int, tuple[int, Cost]]] = []
        for account, slices in sorted(self._slices.items()):
            stream, metric = account.split("/")
            if streams is None or stream in streams:
                lines.append({"stream": stream, "metric": metric, "spent": _running(slices.items())})
            else:
                others += slices.items()
        return lines, _running(others)


def _running(slices: Iterable[tuple[int, tuple[int, Cost]]]) -> list[list[Any]]:
    total, points = Cost(), {}
    for position, (end, cost) in sorted(slices, key=lambda each: each[1][0]):
        total += cost
        points[position] = [format_instant(end), total.largest / UNITS]
    return list(points.values())


class _Charges:
    """One budget's charges up to number `read`. Only the latest period is kept in detail."""

    def __init__(self, grid: Grid) -> None:
        self.read = 0
        self.period = _Period(grid, 0)
        self.counts: Counter[tuple[str, str, str]] = Counter()
        self.latest: dict[str, Charge] = {}
        self._grid = grid

    def add(self, charge: Charge) -> None:
        self.read = charge.number
        self.counts[charge.stream, charge.metric, charge.status] += 1
        latest = self.latest.get(charge.account)
        if latest is None or parse_instant(latest.end) < parse_instant(charge.end):
            self.latest[charge.account] = charge
        if charge.period > self.period.index:
            self.period = _Period(self._grid, charge.period)
        if charge.period == self.period.index:
            self.period.add(charge)


class BurnDown:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._charges: dict[str, _Charges] = {}
        self._lock = threading.Lock()

    def _caught_up(self, name: str) -> _Charges:
        if name not in self._charges:
            self._charges[name] = _Charges(Accounts.read(self._ledger, name).grid)
        charges = self._charges[name]
        for charge in charges_after(self._ledger, name, charges.read):
            charges.add(charge)
        return charges

    def releases(self, budget: str) -> tuple[Counter[tuple[str, str, str]], list[Charge]]:
        """How many there are of each (stream, metric, status), and the charge for each metric's latest window."""
        with self._lock:
            charges = self._caught_up(budget)
            return charges.counts.copy(), list(charges.latest.values())

    def chart(self, budget: str, streams: Container[str] | None = None) -> dict[str, Any]:
        """For the period that the budget's status shows: each metric's running spend, and ε under each rule.

        With `streams`, only their metrics are named, and `others` has the running spend of the rest.
        """
        accounts = Accounts.read(self._ledger, budget)
        index = shown_period(self._ledger, accounts)
        with self._lock:
            period = self._caught_up(budget).period
            period = period if period.index == index else _Period(accounts.grid, index)
            (lines, others), costs = period.lines(streams), period.costs.copy()
        releases: Counter[tuple[Noise, Cost]] = Counter()
        for (account, cost), count in costs.items():
            releases[self._noise(account), cost] += count
        return {
            "name": budget,
            "period_start": format_instant(accounts.grid.start(index)),
            "metrics": lines,
            "others": others,
            "epsilon_by_rule": epsilon_by_rule(accounts.budget, releases),
        }

    def _noise(self, account: str) -> Noise:
        stream, metric = account.split("/")
        [fields] = self._ledger.read([StreamKeys(stream).stream])
        noise: Noise = json.loads(fields[f"metric:{metric}"])["noise"]
        return noise
