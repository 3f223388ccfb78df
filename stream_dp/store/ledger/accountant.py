"""Asks the ledger to charge for releases and publish them in one step."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from stream_dp.errors import LedgerError
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.shares import account_name
from stream_dp.store.keys import BudgetKeys
from stream_dp.store.ledger.journal import OF_ENTRIES, Journal, JournalStep, stored_journals
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.ledger.releases import ReleaseStore, summary_of

_REFUSALS = {
    "overspent": "a charge that would overspend",
    "unpaid": "a release that costs nothing, in a period that is not prepaid, of",
    "twice": "two releases of one window of",
}


@dataclass(frozen=True)
class Offer:
    """One release for the ledger, with the record of its charge. Both are JSON."""

    metric: str
    window: int
    cost: Cost = field(default_factory=Cost)
    charge: bytes = b""
    document: bytes = b""


@dataclass(frozen=True)
class Outcome:
    """A release as the ledger holds it. `fresh` is false if it was there before."""

    document: bytes
    fresh: bool

    @property
    def withheld(self) -> bool:
        return summary_of(self.document).status == "withheld"


class Accountant:
    """Publishes one stream's releases during one term of its lease. `serving` also moves `serve`'s place on."""

    def __init__(self, ledger: Ledger, registration: Registration, epoch: int, serving: bool = False) -> None:
        self.ledger, self.registration, self.serving = ledger, registration, serving
        self.releases = ReleaseStore(ledger, registration.name)
        self.schedules = {name: Schedule.of(registration.spec, name) for name in registration.spec.metrics}
        # By the label of each revision.
        self.spending = {
            each.label: spending_for(each.definition, each.spec.key_count(each.metric))
            for each in registration.all_revisions
        }
        self._term = epoch, registration.fingerprint

    @cached_property
    def _journals(self) -> set[tuple[str, int]]:
        """Each (metric, period) that may have a journal. No other term can start one while this one lasts."""
        return stored_journals(self.ledger, self.registration.keys)

    def journal(self, metric: str, period: int) -> Journal:
        self._journals.add((metric, period))
        return Journal(self.ledger, self.registration.name, metric, period, self._term)

    def stored(self, metric: str, window: int) -> Outcome | None:
        """The window's release, if it has one."""
        verdict, reply = self._call("", 0, [Offer(metric, window)], (), ())
        return Outcome(self.releases.get(int(reply[0])), fresh=False) if verdict == "stored" else None

    def publish(self, revision: str, sequence: int, offers: Sequence[Offer], steps: Sequence[JournalStep] = ()) -> bool:
        """False if nothing was written, as a window has a release, or the budget or stream has moved on from these."""
        # What users have used up in a period is deleted with its last release, or with any of a later period.
        over: dict[str, int] = {}
        for offer in offers:
            schedule, own = self.schedules[offer.metric], self.registration.revision_at(offer.metric, offer.window)
            if own.number > 1 or self.spending[own.label].carries:
                period = schedule.period_of(offer.window)
                over[offer.metric] = period + (offer.window == schedule.in_period(period)[-1])
        ended = {(name, period) for name, period in (self._journals if over else ()) if 0 <= period < over.get(name, 0)}
        # Users' entries are deleted with the last release that there can be.
        ended |= {(each.metric, OF_ENTRIES) for each in offers if each.window == self.schedules[each.metric].stop - 1}
        is_written = self._call(revision, sequence, offers, steps, ended)[0] == "written"
        if is_written and ended:
            self._journals.difference_update(ended)
        return is_written

    def _call(
        self,
        revision: str,
        sequence: int,
        offers: Sequence[Offer],
        steps: Sequence[JournalStep],
        ended: Collection[tuple[str, int]],
    ) -> tuple[str, list[Any]]:
        """An offer without a document only asks what is stored."""
        stream, budget = self.registration.keys, BudgetKeys(self.registration.spec.budget.name)
        keys = [stream.stream, budget.budget, budget.charges, stream.releases]
        args: list[Any] = [*self._term, int(self.serving), revision, sequence, UNITS, len(offers)]
        for offer in offers:
            metric, schedule = offer.metric, self.schedules[offer.metric]
            if not 0 <= offer.window < schedule.stop:
                raise LedgerError(f"window {offer.window} of {metric} is outside the budget's period")
            period = schedule.period_of(offer.window)
            keys += [budget.period(period), stream.by_window(metric), stream.by_sequence(metric)]
            args += [metric, offer.window, account_name(stream.name, metric), period, *vars(offer.cost).values()]
            args += [offer.charge, offer.document]
        keys += [stream.journal(step.metric, step.period) for step in steps]
        args.append(len(steps))
        for step in steps:
            args += [step.metric, step.period, step.was, step.head, step.number, step.entry, json.dumps(step.staged)]
        verdict, reply = self.ledger.script("publish", [*keys, *(stream.journal(*each) for each in ended)], args)
        if verdict in _REFUSALS:
            raise LedgerError(f"the ledger refused {_REFUSALS[verdict]} budget {budget.name}")
        return verdict, reply
