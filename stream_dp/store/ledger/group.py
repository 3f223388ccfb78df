"""Releases that are priced one after another, and then charged and published together, or not at all."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from stream_dp.analysis.release_fields import published_fields
from stream_dp.errors import LedgerError
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.noise.noiser import NoisyRelease
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.shares import account_name
from stream_dp.release import Release
from stream_dp.spec.revisions import Revision
from stream_dp.spec.times import format_instant
from stream_dp.store.keys import BudgetKeys
from stream_dp.store.ledger.accountant import Accountant, Offer, Outcome
from stream_dp.store.ledger.accounts import Accounts, gauge
from stream_dp.store.ledger.journal import JournalStep
from stream_dp.store.ledger.latest import latest_published

RELEASE_VERSION = 1


@dataclass(frozen=True)
class Price:
    """A window's mechanism, as the accounts stood. `through` is one past the period's latest released window.

    `first_step` is the earliest step of a rolling window that events were taken for.
    """

    metric: str
    window: int
    revision: Revision = field(compare=False)
    period: int
    share: Share
    mechanism: Mechanism
    affordable: bool
    through: int
    first_step: int
    with_noise: bool


@dataclass(frozen=True)
class Withheld:
    """A release without numbers."""

    reason: str


@dataclass(frozen=True)
class _Entry:
    """`fields` are all of a release but its sequence number and the budget, which other streams can change."""

    price: Price
    cost: Cost
    fields: dict[str, Any]


class Group:
    """Each window is priced as if the ones added before it had been charged. Nothing is written until `commit`."""

    def __init__(self, accountant: Accountant) -> None:
        self._accountant, self._registration = accountant, accountant.registration
        self._budget = self._registration.spec.budget
        self._keys = BudgetKeys(self._budget.name)
        budget, self._stream = accountant.ledger.read([self._keys.budget, self._registration.keys.stream])
        if "revision" not in budget:
            raise LedgerError(f"the ledger has lost budget {self._budget.name}; bring it back")
        # A period is read when it is first needed. If it has changed by then, so has the budget's revision.
        self._periods: dict[int, dict[str, str]] = {}
        self._accounts = Accounts(self._budget.name, budget, self._periods)
        self._entries: list[_Entry] = []
        self._offers: list[Offer] = []
        # By period and account, where None is the whole budget.
        self._added: defaultdict[tuple[int, str | None], Cost] = defaultdict(Cost)
        self._through: dict[tuple[int, str], int] = {}
        self._released: Counter[tuple[int, str]] = Counter()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def ends_a_metric(self) -> bool:
        """Whether the entry added last is all that its metric lacked, in the period of the metric's own end."""
        if not self._entries:
            return False
        price = self._entries[-1].price
        is_complete = price.share.released + 1 == price.share.windows
        return is_complete and self._accountant.schedules[price.metric].ends_in(price.period)

    def _spent(self, period: int, account: str | None = None) -> Cost:
        if period not in self._periods:
            [self._periods[period]] = self._accountant.ledger.read([self._keys.period(period)])
        return self._accounts.spent(period, account) + self._added[period, account]

    def price(self, metric: str, window: int, with_noise: bool = True) -> Price:
        """Without noise, it is the price of a window that is to be withheld whatever its metric says."""
        schedule, accounts = self._accountant.schedules[metric], self._accounts
        period, account = schedule.period_of(window), account_name(self._registration.name, metric)
        own, total, windows = self._spent(period, account), self._spent(period), schedule.in_period(period)
        reserved, per_window = accounts.reserved(period, account), accounts.window_units(period, account, len(windows))
        through = max(accounts.through(period, account), self._through.get((period, account), 0))
        released = accounts.released(period, account) + self._released[period, account]
        # Earlier windows may have taken more than their part, if the metric's bounds were automatic then.
        to_come = max(min(len(windows) - released, windows.stop - window), 1)
        per_window = min(per_window, max(reserved - own.largest, 0) // to_come)
        is_last = max(window + 1, through) == windows.stop
        share = Share(self._budget, len(windows), reserved, per_window, own.loss, released, is_last)
        revision = self._registration.revision_at(metric, window)
        spending = self._accountant.spending[revision.label]
        mechanism = spending.mechanism(share) if with_noise else Mechanism(self._budget.rule(), "gaussian", Cost(), 0)
        fits = (own + mechanism.charge).largest <= reserved and (total + mechanism.charge).largest <= UNITS
        return Price(
            metric,
            window,
            revision,
            period,
            share=share,
            mechanism=mechanism,
            affordable=with_noise and fits and spending.can_draw(mechanism),
            through=through,
            first_step=int(self._stream.get(f"first_step:{metric}", 0)) if self._accountant.serving else 0,
            with_noise=with_noise,
        )

    def latest_published(self, metric: str) -> Release | None:
        """In this group, or else in the ledger."""
        for entry in reversed(self._entries):
            if entry.price.metric == metric and entry.fields["status"] == "published":
                return Release(entry.fields)
        return latest_published(self._accountant.ledger, self._registration.name, metric)

    def add(self, price: Price, release: NoisyRelease | Withheld) -> None:
        revision, schedule = price.revision, self._accountant.schedules[price.metric]
        numbers = {"revision": revision.number, "comparable_since": revision.comparable_since}
        stated: dict[str, Any] = {name: number for name, number in numbers.items() if number > 1}
        if isinstance(release, Withheld):
            cost, fields = Cost(), {"status": "withheld", "reason": release.reason}
        else:
            priced = revision.definition, price.mechanism
            if not isinstance(release, NoisyRelease) or (release.level.metric, release.mechanism) != priced:
                raise LedgerError(f"a release of {price.metric} was not drawn with the noise that its price pays for")
            cost, fields = release.charge, published_fields(release)
            if cost.loss > price.mechanism.charge.loss:
                raise LedgerError(f"a release of {price.metric} took more than its price")
            if self._accountant.ledger.server.in_memory:
                stated["trial"] = True
            # Estimates need the zone to follow the pattern of a day when the clocks change.
            if revision.definition.step.nanos and (zone := self._registration.spec.stream.timezone) != "UTC":
                stated["timezone"] = zone
        identity = {
            "stream": self._registration.name,
            "metric": price.metric,
            "start": format_instant(schedule.start(price.window, price.first_step)),
            "end": format_instant(schedule.end(price.window)),
        }
        self._append(_Entry(price, cost, identity | fields | stated))

    def _append(self, entry: _Entry) -> None:
        price, cost = entry.price, entry.cost
        account = account_name(self._registration.name, price.metric)
        self._entries.append(entry)
        self._added[price.period, account] += cost
        self._added[price.period, None] += cost
        self._through[price.period, account] = max(price.through, price.window + 1)
        self._released[price.period, account] += 1
        number = {"version": RELEASE_VERSION, "sequence": int(self._stream.get("sequence", 0)) + len(self)}
        charge = number | {name: entry.fields[name] for name in ("stream", "metric", "start", "end", "status")}
        charge |= {"period": price.period, **vars(cost)}
        document = number | entry.fields | {"budget": gauge(self._budget, self._spent(price.period))}
        self._offers.append(Offer(price.metric, price.window, cost, *map(msgspec.json.encode, (charge, document))))

    def commit(self, steps: Sequence[JournalStep] = ()) -> list[Outcome]:
        """Charge, publish and move the journals on. Empty if a price has changed, and nothing was written."""
        group, accountant = self, self._accountant
        while not accountant.publish(*group._position, group._offers, steps):
            # If only another stream was charged meanwhile, the same releases stand, but must state another spend.
            before, group = group._position, Group(accountant)
            for entry in self._entries:
                was = entry.price
                if group._position == before or group.price(was.metric, was.window, was.with_noise) != was:
                    return []
                group._append(entry)
        return [Outcome(offer.document, fresh=True) for offer in group._offers]

    @property
    def _position(self) -> tuple[str, int]:
        """The budget's revision and the stream's latest sequence number, as they were read."""
        return self._accounts.fields["revision"], int(self._stream.get("sequence", 0))
