"""Prices a window, and asks the ledger to charge for it and publish it in one step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass
from typing import Any

import msgspec

from stream_dp.errors import LedgerError
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.noise.draft import Draft, JournalStep
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import pricing
from stream_dp.reports.budgets import gauge
from stream_dp.spec.times import format_instant
from stream_dp.store.keys import BudgetKeys
from stream_dp.store.ledger.accounts import Accounts
from stream_dp.store.ledger.journal import Journal
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registry import Registration
from stream_dp.store.ledger.releases import ReleaseStore, head_of

RELEASE_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    """A release as the ledger holds it. `fresh` is false if it was there before."""

    document: bytes
    fresh: bool

    @property
    def withheld(self) -> bool:
        return head_of(self.document).status == "withheld"


class Accountant:
    """Publishes one stream's releases during one term of its lease. `serving` also moves `serve`'s place on."""

    def __init__(self, ledger: Ledger, registration: Registration, epoch: int, serving: bool = False) -> None:
        self._ledger = ledger
        self._registration = registration
        self._spec = registration.spec
        self._epoch = epoch
        self._serving = serving
        self._budget_keys = BudgetKeys(self._spec.budget.name)

    def release(self, metric: str, window: int, draft_with: Callable[[Mechanism], Draft]) -> Outcome:
        """The window's one release. `draft_with` is called only if it is new and can be paid for."""
        schedule = Schedule.of(self._spec, metric)
        period = schedule.period_of(window)
        outcome = self._offer(metric, window, None)
        drawn: tuple[Mechanism, Draft] | None = None
        while outcome is None:
            accounts, _ = self._read(period)
            mechanism = self._mechanism(accounts, period, metric, len(schedule.in_period(period)))
            if not self._affordable(accounts, period, metric, mechanism):
                draft = Draft.withheld(f"the metric's share of budget {self._spec.budget.name} is spent")
            elif drawn is not None and drawn[0] == mechanism:
                draft = drawn[1]
            else:
                drawn = mechanism, draft_with(mechanism)
                # Drawing takes time, in which another stream may have spent. Look again.
                continue
            outcome = self.publish(metric, window, draft, accounts.fields["revision"])
        return outcome

    def journal(self, metric: str, period: int) -> tuple[Journal, int]:
        """A metric's journal, and one past the latest window that the accounts say is released."""
        through = self._read(period)[0].through(period, self._account(metric))
        return Journal(self._ledger, self._registration, self._epoch, metric, period), through

    def _mechanism(self, accounts: Accounts, period: int, name: str, windows: int) -> Mechanism:
        account, metric = self._account(name), self._spec.metrics[name]
        if metric.mode is None:
            return pricing.mechanism_for(self._spec.budget, metric, accounts.window_units(period, account, windows))
        # Once paid for, the noise follows from what was charged, whatever the share has become.
        paid = accounts.spent(period, account).loss
        whole = pricing.mechanism_for(self._spec.budget, metric, paid or accounts.reserved(period, account))
        return pricing.prepaid_mechanism(whole, metric, self._spec.key_count(name), windows, paid > 0)

    def publish(self, metric: str, window: int, draft: Draft, revision: str | None = None) -> Outcome | None:
        """Offer a draft. None means that the budget has moved on since `revision`, and nothing was written."""
        schedule = Schedule.of(self._spec, metric)
        if not 0 <= window < schedule.stop:
            raise LedgerError(f"window {window} of {metric} is outside the budget's period")
        period = schedule.period_of(window)
        accounts, sequence = self._read(period)
        identity = {
            "version": RELEASE_VERSION,
            "sequence": sequence,
            "stream": self._registration.name,
            "metric": metric,
            "start": format_instant(schedule.windows.start(window)),
            "end": format_instant(schedule.end(window)),
        }
        budget = gauge(self._spec.budget, accounts.spent(period) + draft.cost)
        charge = identity | {"status": draft.fields["status"], "period": period, **asdict(draft.cost)}
        document = msgspec.json.encode({**identity, **draft.fields, "budget": budget})
        offer = [revision or accounts.fields["revision"], sequence, UNITS, *astuple(draft.cost)]
        return self._offer(metric, window, [*offer, msgspec.json.encode(charge), document], draft.step)

    def _account(self, metric: str) -> str:
        return pricing.account_name(self._registration.name, metric)

    def _read(self, period: int) -> tuple[Accounts, int]:
        """The accounts for a period, and the stream's next sequence number."""
        keys = [self._budget_keys.budget, self._budget_keys.period(period), self._registration.keys.stream]
        budget, spending, stream = self._ledger.read(keys)
        if "revision" not in budget:
            raise LedgerError(f"the ledger has lost budget {self._budget_keys.name}; bring it back")
        return Accounts(self._budget_keys.name, budget, {period: spending}), int(stream.get("sequence", 0)) + 1

    def _affordable(self, accounts: Accounts, period: int, metric: str, mechanism: Mechanism) -> bool:
        account = self._account(metric)
        return (
            pricing.is_drawable(mechanism, self._spec.metrics[metric])
            and (accounts.spent(period, account) + mechanism.charge).largest <= accounts.reserved(period, account)
            and (accounts.spent(period) + mechanism.charge).largest <= UNITS
        )

    def _offer(
        self, metric: str, window: int, offer: list[Any] | None, step: JournalStep | None = None
    ) -> Outcome | None:
        """Run the script. With no offer it only answers with what is stored."""
        stream, budget = self._registration.keys, self._budget_keys
        period = Schedule.of(self._spec, metric).period_of(window)
        keys = [stream.stream, budget.budget, budget.period(period), budget.charges, stream.releases]
        args = [self._epoch, self._registration.fingerprint, metric, window, self._account(metric), period]
        verdict, reply = self._ledger.script(
            "publish",
            [*keys, stream.by_window(metric), stream.by_sequence(metric), stream.journal(metric, period)],
            [*args, int(self._serving), *(offer or ["", 0, 0, 0, 0, 0, "", ""]), *astuple(step or JournalStep())],
        )
        if verdict == "overspent":
            raise LedgerError(f"the ledger refused a charge that would overspend budget {budget.name}")
        if verdict == "stored":
            return Outcome(ReleaseStore(self._ledger, stream.name).get(int(reply[0])), fresh=False)
        return Outcome(offer[-1], fresh=True) if offer and verdict == "written" else None
