"""Checks a budget's three records against each other: its releases, its charges and its counters."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import takewhile
from typing import Any

import msgspec

from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.schedule import Schedule
from stream_dp.release import Release
from stream_dp.reports.implied_cost import FREE, CostRange, ImpliedCosts
from stream_dp.reports.user_spends import check_spends
from stream_dp.spec.revisions import label_of
from stream_dp.spec.times import parse_instant
from stream_dp.store.keys import BudgetKeys, StreamKeys
from stream_dp.store.ledger import definitions
from stream_dp.store.ledger.accounts import Accounts, with_prefix
from stream_dp.store.ledger.amending import superseded
from stream_dp.store.ledger.charges import Charge, charges_after
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.releases import MissingReleaseError, ReleaseStore
from stream_dp.store.storage.files import DamagedFileError

_MAX_PROBLEMS = 20


def verify_budget(ledger: Ledger, name: str) -> dict[str, Any]:
    """`periods` has the spend as recomputed from the releases, beside the ledger's. It may run beside `serve`."""
    lengths = _release_counts(ledger, name)
    while True:
        accounts = Accounts.read(ledger, name)
        budget, *streams = ledger.read([BudgetKeys(name).budget, *(StreamKeys(stream).stream for stream in lengths)])
        if budget == accounts.fields:
            break
    audit = _Audit(ledger, accounts)
    for (stream, length), fields in zip(lengths.items(), streams, strict=True):
        audit.read_stream(stream, fields, length)
    return audit.conclude()


def _release_counts(ledger: Ledger, budget: str) -> dict[str, int]:
    """By stream. Streams are found by their own keys, so that one is seen even if the budget has forgotten it."""
    prefix = StreamKeys("").stream
    with ledger.server.commands() as client:
        found = {key.decode().removeprefix(prefix).split(":")[0] for key in client.scan_iter(f"{prefix}*", 1000)}
    lengths = {name: ReleaseStore(ledger, name).held() for name in sorted(found)}
    pins = (json.loads(fields.get("pin", "{}")) for fields in ledger.read([StreamKeys(n).stream for n in lengths]))
    return {name: lengths[name] for name, pin in zip(lengths, pins, strict=True) if pin.get("budget") == budget}


def _units(cost: Cost) -> str:
    others = [f"{units:,} of {name}" for name, units in (("δ", cost.delta), ("threshold δ", cost.threshold)) if units]
    return f"{cost.loss:,} units" + (f" (and {', '.join(others)})" if others else "")


class _Audit:
    def __init__(self, ledger: Ledger, accounts: Accounts) -> None:
        self._ledger, self._accounts = ledger, accounts
        self._problems: list[str] = []
        self._releases: Counter[int] = Counter()
        self._implied: defaultdict[tuple[int, str], CostRange] = defaultdict(lambda: FREE)
        self._charged: defaultdict[tuple[int, str], Cost] = defaultdict(Cost)
        self._unmatched: dict[tuple[str, int], Charge] = {}
        revision = int(accounts.fields["revision"])
        for charge in takewhile(lambda each: each.number <= revision, charges_after(ledger, accounts.name)):
            self._unmatched[charge.stream, charge.sequence] = charge
            self._charged[charge.period, charge.account] += charge.cost

    def _stored(self, store: ReleaseStore, last: int) -> Iterator[tuple[int, bytes]]:
        for sequence in range(1, last + 1):
            try:
                yield sequence, store.get(sequence)
            except MissingReleaseError:
                continue
            except DamagedFileError as error:
                if str(error) not in self._problems[-1:]:
                    self._problems.append(str(error))

    def read_stream(self, stream: str, fields: Mapping[str, str], length: int) -> None:
        """`length` is how many releases were stored a moment before `fields` were read."""
        pins, budget = with_prefix(fields, "metric:"), self._accounts.budget
        store, periods = ReleaseStore(self._ledger, stream), self._accounts.grid
        ends = {metric: parse_instant(end) for metric, pin in pins.items() if (end := json.loads(pin).get("end"))}
        schedules = {name: Schedule(store.grid(name), periods, budget.renew, until=ends.get(name)) for name in pins}
        counters: defaultdict[str, dict[int, Mapping[str, Any]]] = defaultdict(dict)

        @cache
        def implied_costs(metric: str, number: int) -> ImpliedCosts:
            pin = [*(each.pin for each in superseded(fields, metric)), json.loads(pins[metric])][number - 1]
            label, is_kept = label_of(metric, number), f"kept:{metric}" in fields
            if (definition := definitions.stored(self._ledger, stream, label, pin, is_kept)) is None:
                raise LookupError(label)
            return ImpliedCosts(budget, definition, schedules[metric], counters[metric])

        last, found, windows = int(fields.get("sequence", 0)), 0, set()
        credits: dict[tuple[str, int], int] = {}
        for sequence, document in self._stored(store, last):
            found, label = found + 1, f"release {sequence} of {stream}"
            charge = self._unmatched.pop((stream, sequence), None)
            try:
                release = Release.from_json(document)
                metric, end = release.metric, parse_instant(release.end_text)
                window, is_free = schedules[metric].ending_at(end), release.status == "withheld" and not release.stats
                implied = FREE if is_free else implied_costs(metric, release.revision).cost(release)
            except (msgspec.DecodeError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                self._problems.append(f"{label} does not state the noise that its metric's definition calls for")
                continue
            period = schedules[metric].period_of(window)
            if not 0 <= window < schedules[metric].stop:
                self._problems.append(f"{label} is of a window that its metric does not have")
            self._releases[period] += 1
            self._implied[period, f"{stream}/{metric}"] += implied
            if (metric, window) in windows:
                self._problems.append(f"{label} is a second release of its window")
            windows.add((metric, window))
            if release.bounds:
                credits[metric, period] = release.bounds["credit"]
            if charge is None:
                self._problems.append(f"{label} has no charge")
            elif charge.cost not in implied:
                self._problems.append(
                    f"{label} was charged {_units(charge.cost)}, but its noise costs about {_units(implied.most)}"
                )
        for (metric, period), credit in credits.items():
            charged = self._accounts.spent(period, f"{stream}/{metric}").loss
            self._problems += check_spends(self._ledger, stream, metric, period, charged, credit)
        if found != last or length > last:
            stored = length if length > last else found
            self._problems.append(f"{stream} counts {last:,} releases, but {stored:,} are stored")

    def conclude(self) -> dict[str, Any]:
        self._problems += [
            f"charge {charge.number} is for release {charge.sequence} of {charge.stream}, which is missing"
            for charge in self._unmatched.values()
        ]
        indices = sorted({*self._accounts.periods, *(period for period, _ in [*self._implied, *self._charged])})
        names = sorted({account for _, account in [*self._implied, *self._charged]})
        periods = [self._check_period(period, names) for period in indices]
        return {
            "name": self._accounts.name,
            "agrees": not self._problems,
            "releases": self._releases.total(),
            "periods": periods,
            "problems": self._problems[:_MAX_PROBLEMS],
            "more_problems": len(self._problems[_MAX_PROBLEMS:]),
        }

    def _check_period(self, period: int, names: list[str]) -> dict[str, Any]:
        implied, charged = FREE, Cost()
        for account in sorted({*names, *self._accounts.spenders(period)}):
            own_implied = self._implied.get((period, account), FREE)
            own_charged = self._charged.get((period, account), Cost())
            self._check_counter(period, account, own_implied, own_charged)
            implied, charged = implied + own_implied, charged + own_charged
        self._check_counter(period, None, implied, charged)
        if max(implied.least.largest, charged.largest) > UNITS:
            self._problems.append(f"period {period}: the releases cost more than the whole budget")
        counted, rule = self._accounts.spent(period), self._accounts.budget.rule()
        return {
            "period": period,
            "releases": self._releases[period],
            "fraction_recomputed": implied.most.largest / UNITS,
            "fraction_in_ledger": counted.largest / UNITS,
            "epsilon_recomputed": rule.spent(implied.most)[0],
            "epsilon_in_ledger": rule.spent(counted)[0] if counted.loss > 0 else 0,
        }

    def _check_counter(self, period: int, account: str | None, implied: CostRange, charged: Cost) -> None:
        counted = self._accounts.spent(period, account)
        claim = f"period {period}: the ledger counts {_units(counted)} for {account or 'the whole budget'}"
        if counted not in implied:
            self._problems.append(f"{claim}, but the noise of its releases costs about {_units(implied.most)}")
        elif counted != charged:
            self._problems.append(f"{claim}, but its charges add up to {_units(charged)}")
