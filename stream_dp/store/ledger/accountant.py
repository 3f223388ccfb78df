"""Prices a window, and asks the ledger to charge for it and publish it in one step."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, astuple, dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from stream_dp.analysis.release_fields import published_fields
from stream_dp.errors import LedgerError
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.noise.noiser import NoisyRelease
from stream_dp.privacy.noise.remembered import Remembered, remembered_keys
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.shares import account_name
from stream_dp.spec.times import format_instant
from stream_dp.store.keys import BudgetKeys
from stream_dp.store.ledger.accounts import Accounts, gauge
from stream_dp.store.ledger.journal import Journal, JournalStep, stored_journals
from stream_dp.store.ledger.latest import latest_published
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.ledger.releases import ReleaseStore, summary_of

RELEASE_VERSION = 1

_REFUSALS = {
    "overspent": "a charge that would overspend",
    "unpaid": "a release that costs nothing, in a period that is not prepaid, of",
}


@dataclass(frozen=True)
class Price:
    """A window's mechanism, as the accounts stood. `through` is one past the period's latest released window.

    `label` names the metric's revision.
    `first_step` is the earliest step of a rolling window that events were taken for.
    """

    metric: str
    label: str
    window: int
    period: int
    is_last: bool
    share: Share
    mechanism: Mechanism
    affordable: bool
    through: int
    first_step: int
    # These move whenever anything is charged to the budget, and do not change the price.
    revision: str = field(compare=False)
    sequence: int = field(compare=False)
    budget_spent: Cost = field(compare=False)


@dataclass(frozen=True)
class Withheld:
    """A release without numbers."""

    reason: str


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
        self._ledger = ledger
        self._registration = registration
        self._epoch = epoch
        self._serving = serving
        self.spec = spec = registration.spec
        self.revisions = registration.all_revisions
        # By the label of each revision.
        self.spending = {
            each.label: spending_for(each.definition, each.spec.key_count(each.metric)) for each in self.revisions
        }
        self._budget_keys = BudgetKeys(spec.budget.name)

    def stored(self, metric: str, window: int) -> Outcome | None:
        """The window's release, if it has one."""
        if not 0 <= window < Schedule.of(self.spec, metric).stop:
            raise LedgerError(f"window {window} of {metric} is outside the budget's period")
        return self._offer(metric, window, None)

    def price(self, metric: str, window: int) -> Price:
        schedule, account = Schedule.of(self.spec, metric), account_name(self._registration.name, metric)
        period, keys = schedule.period_of(window), self._budget_keys
        budget, charged, stream = self._read([keys.budget, keys.period(period), self._registration.keys.stream])
        if "revision" not in budget:
            raise LedgerError(f"the ledger has lost budget {keys.name}; bring it back")
        accounts, windows = Accounts(keys.name, budget, {period: charged}), schedule.in_period(period)
        own, total = accounts.spent(period, account), accounts.spent(period)
        reserved, per_window = accounts.reserved(period, account), accounts.window_units(period, account, len(windows))
        share = Share(self.spec.budget, len(windows), reserved, per_window, own.loss)
        label = self._registration.revision_at(metric, window).label
        mechanism = self.spending[label].mechanism(share)
        fits = (own + mechanism.charge).largest <= reserved and (total + mechanism.charge).largest <= UNITS
        return Price(
            metric,
            label,
            window,
            period,
            is_last=window == windows[-1],
            share=share,
            mechanism=mechanism,
            affordable=fits and self.spending[label].can_draw(mechanism),
            through=accounts.through(period, account),
            first_step=int(stream.get(f"first_step:{metric}", 0)) if self._serving else 0,
            revision=budget["revision"],
            sequence=int(stream.get("sequence", 0)) + 1,
            budget_spent=total,
        )

    def _read(self, keys: list[str]) -> list[dict[str, str]]:
        return self._ledger.read(keys)

    @cached_property
    def _journals(self) -> set[tuple[str, int]]:
        """Each (metric, period) that may have a journal. No other term can start one while this one lasts."""
        return stored_journals(self._ledger, self._registration.keys)

    def journal(self, price: Price) -> Journal:
        self._journals.add((price.metric, price.period))
        return Journal(self._ledger, self._registration, self._epoch, price.metric, price.period)

    def latest_published(self, metric: str) -> dict[str, Any] | None:
        return latest_published(self._ledger, self._registration.name, metric)

    def remembered(self, price: Price) -> list[Remembered | None]:
        """With `remember`, the keys of each level that need no threshold. Only what is published decides."""
        metric, revision = price.metric, self._registration.revision_at(price.metric, price.window)
        definition = revision.definition
        if not definition.remember:
            return []
        latest = self.latest_published(metric)
        # Once an amendment has the metric count something else, its keys are discovered anew.
        if latest and latest.get("comparable_since", 1) != revision.comparable_since:
            latest = None
        return remembered_keys(definition, revision.spec.listed_keys(metric), latest, self._registration.secret)

    def commit(self, price: Price, release: NoisyRelease | Withheld, step: JournalStep | None = None) -> Outcome | None:
        """Charge and publish. None means that the price has changed, and nothing was written."""
        cost, fields = self._encode(price, release)
        metric, window, schedule = price.metric, price.window, Schedule.of(self.spec, price.metric)
        # What users have used up in a period is deleted with its last release, or with any of a later period.
        ended = {
            (name, period)
            for name, period in (self._journals if self.spending[price.label].carries or price.label != metric else ())
            if name == metric and period < price.period + price.is_last
        }
        current = price
        while current == price:
            identity = {
                "version": RELEASE_VERSION,
                "sequence": current.sequence,
                "stream": self._registration.name,
                "metric": metric,
                "start": format_instant(schedule.start(window, price.first_step)),
                "end": format_instant(schedule.end(window)),
            }
            charge = identity | {"status": fields["status"], "period": price.period, **asdict(cost)}
            document = identity | fields | {"budget": gauge(self.spec.budget, current.budget_spent + cost)}
            offer = [current.revision, current.sequence, UNITS, *astuple(cost)]
            outcome = self._offer(metric, window, [*offer, *map(msgspec.json.encode, (charge, document))], step, ended)
            if outcome is not None:
                if ended and outcome.fresh:
                    self._journals.difference_update(ended)
                return outcome
            # Another stream was charged meanwhile, so this release must state another spend.
            current = self.price(metric, window)
        return None

    def _encode(self, price: Price, release: NoisyRelease | Withheld) -> tuple[Cost, dict[str, Any]]:
        """A release's cost and its own fields."""
        revision = self._registration.revision_at(price.metric, price.window)
        numbers = {"revision": revision.number, "comparable_since": revision.comparable_since}
        stated = {name: number for name, number in numbers.items() if number > 1}
        if isinstance(release, Withheld):
            return Cost(), {"status": "withheld", "reason": release.reason, **stated}
        priced = revision.definition, price.mechanism
        if not isinstance(release, NoisyRelease) or (release.metric, release.mechanism) != priced:
            raise LedgerError(f"a release of {price.metric} was not drawn with the noise that its price pays for")
        # Estimates need the zone to follow the pattern of a day when the clocks change.
        zone = self.spec.stream.timezone if revision.definition.step.nanos else "UTC"
        return release.mechanism.charge, published_fields(release) | stated | (
            {} if zone == "UTC" else {"timezone": zone}
        )

    def _offer(
        self,
        metric: str,
        window: int,
        offer: list[Any] | None,
        step: JournalStep | None = None,
        ended: Collection[tuple[str, int]] = (),
    ) -> Outcome | None:
        """Run the script. With no offer it only answers with what is stored."""
        verdict, reply = self._ledger.script("publish", *self._publish_call(metric, window, offer, step, ended))
        if verdict in _REFUSALS:
            raise LedgerError(f"the ledger refused {_REFUSALS[verdict]} budget {self._budget_keys.name}")
        if verdict == "stored":
            return Outcome(ReleaseStore(self._ledger, self._registration.name).get(int(reply[0])), fresh=False)
        return Outcome(offer[-1], fresh=True) if offer and verdict == "written" else None

    def _publish_call(
        self,
        metric: str,
        window: int,
        offer: list[Any] | None,
        step: JournalStep | None,
        ended: Collection[tuple[str, int]],
    ) -> tuple[list[str], list[Any]]:
        """The script's keys and arguments."""
        stream, budget = self._registration.keys, self._budget_keys
        period = Schedule.of(self.spec, metric).period_of(window)
        keys = [stream.stream, budget.budget, budget.period(period), budget.charges, stream.releases]
        keys += [stream.by_window(metric), stream.by_sequence(metric), stream.journal(metric, period)]
        args = [self._epoch, self._registration.fingerprint, metric, window, account_name(stream.name, metric), period]
        return (
            [*keys, *(stream.journal(*journal) for journal in ended)],
            [*args, int(self._serving), *(offer or ["", 0, 0, 0, 0, 0, "", ""]), *astuple(step or JournalStep())],
        )
