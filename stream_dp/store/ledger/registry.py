"""Pins definitions and reserves shares when a spec is first used, and checks them ever after."""

from __future__ import annotations

import json
import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from stream_dp.analysis.plan import make_plan
from stream_dp.errors import DefinitionChangedError, LedgerError, UsageError
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.shares import (
    Reservation,
    account_name,
    kept_back,
    reserve,
    reserve_shares,
    stated_shares,
)
from stream_dp.spec import pins
from stream_dp.spec.expressions.mistakes import refuse_mistakes_of_a_new_stream
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import IdRules, Spec
from stream_dp.spec.times import format_instant
from stream_dp.store.keys import LEDGER, BudgetKeys, StreamKeys
from stream_dp.store.ledger.accounts import Accounts, AccountTerms, with_prefix
from stream_dp.store.ledger.amending import MetricPinner
from stream_dp.store.ledger.change import Change
from stream_dp.store.ledger.journal import OF_ENTRIES, stored_journals
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration

log = logging.getLogger(__name__)

# Users are hashed to a number of partitions that is fixed for the life of a stream. Shards take whole ones.
DEFAULT_PARTITIONS = 16


@dataclass(frozen=True)
class Registrar:
    """`start` is for a new budget that states none, unless a metric starts earlier.

    `serving_at` is the time, if the caller is `serve`.
    """

    ledger: Ledger
    start: int
    serving_at: int | None = None
    partitions: int = DEFAULT_PARTITIONS
    amend: bool = False
    # For new streams, so that `register` stores the secret that `preview` gave.
    _secrets: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def preview(self, specs: Sequence[Spec]) -> list[Registration]:
        """Raise whatever `register` would, and write nothing."""
        return self._work_out(specs)[0]

    def register(self, specs: Sequence[Spec]) -> list[Registration]:
        while True:
            registrations, change = self._work_out(specs)
            if not (change.fields or change.deleted):
                return registrations
            self.ledger.create()
            if self.ledger.amend(change.expected, change.fields, change.deleted):
                for notice in change.notices:
                    log.info("%s", notice)
                return registrations

    def _work_out(self, specs: Sequence[Spec]) -> tuple[list[Registration], Change]:
        change, registrations = Change(), {}
        for position, spec in enumerate(specs):
            if any(spec.stream.name == earlier.stream.name for earlier in specs[:position]):
                raise spec.error("stream.name", f"another spec is named {spec.stream.name} too; rename one")
        for name in dict.fromkeys(spec.budget.name for spec in specs):
            accounts = Accounts.read(self.ledger, name)
            sharing = self._settle_start([spec for spec in specs if spec.budget.name == name], accounts)
            streams = self.ledger.read([StreamKeys(spec.stream.name).stream for spec in sharing])
            for spec in sharing:
                make_plan(spec)
            for spec, stored in zip(sharing, streams, strict=True):
                registrations[spec.stream.name] = self._pin_stream(spec, stored, change)
            self._pin_budget(sharing, accounts, any("pin" in stored for stored in streams), change)
            self._reserve([registrations[spec.stream.name] for spec in sharing], streams, accounts, change)
            key, revision = BudgetKeys(name).budget, accounts.fields.get("revision", "")
            change.expected[key, "revision"] = revision
            if any(changed == key for changed, _ in change.fields):
                change.fields[key, "revision"] = str(int(revision or 0) + 1)
        return [registrations[spec.stream.name] for spec in specs], change

    def _settle_start(self, specs: list[Spec], accounts: Accounts) -> list[Spec]:
        if not accounts.fields:
            earliest = min([self.start, *(start for spec in specs for start in spec.metric_starts)])
            start = next((s.budget.start for s in specs if s.budget.start is not None), earliest)
            return [spec.starting(start) for spec in specs]
        pinned, _ = pins.pinned_budget(accounts.name, json.loads(accounts.fields["pin"]))
        as_pinned = (replace(spec, budget=type(pinned).model_construct(**vars(spec.budget))) for spec in specs)
        return [spec.starting(pinned.start or 0) for spec in as_pinned]

    def _pin_budget(self, specs: list[Spec], accounts: Accounts, used: bool, change: Change) -> None:
        budget = specs[0].budget
        pin = json.loads(accounts.fields["pin"]) if accounts.fields else pins.budget_pin(specs[0])
        for spec in specs:
            if accounts.fields:
                pins.check_unchanged(spec, "budget", pin, pins.budget_pin(spec))
            elif differing := pins.first_difference(pin, pins.budget_pin(spec)):
                raise spec.error(
                    f"budget.{differing}",
                    f"differs from {specs[0].source}, which shares the budget; match it",
                )
        if accounts.fields:
            return
        if used and not self.ledger.read([BudgetKeys(budget.name).budget])[0]:
            raise LedgerError(f"the ledger knows the stream but has lost budget {budget.name}; bring it back")
        if not self.ledger.may_create:
            raise UsageError(
                f"Redis at {self.ledger.server.address} has no budget named {budget.name}. If it is new, pass "
                "--new-budget. If it should be there, Redis was wiped or this is the wrong one"
            )
        change.fields[BudgetKeys(budget.name).budget, "pin"] = json.dumps(pin)
        change.fields[LEDGER, f"budget:{budget.name}"] = "1"
        change.notices.append(
            f"created budget {budget.name}: epsilon {budget.epsilon:g} and delta {budget.delta:g} for "
            f"{'each ' if budget.renew else ''}{budget.period} from {format_instant(budget.start or 0)}"
        )

    def _pin_stream(self, spec: Spec, stored: Mapping[str, str], change: Change) -> Registration:
        key = StreamKeys(spec.stream.name).stream
        current = {"pin": ("stream", pins.stream_pin(spec))}
        if "pin" in stored:
            pins.check_unchanged(spec, "stream", json.loads(stored["pin"]), current["pin"][1])
        else:
            refuse_mistakes_of_a_new_stream(spec)
            change.fields[key, "pin"] = json.dumps(current["pin"][1])
            change.fields[key, "user_ids"] = IdRules.EXACT.name.lower()
        current["reading"] = "stream", self._pin_reading(spec, stored, change)
        pinner = MetricPinner(self.ledger, spec, stored, change, self.amend, self.serving_at)
        revisions = pinner.pin_all()
        current |= {f"metric:{name}": (f"metrics.{name}", pins.metric_pin(spec, name)) for name in spec.metrics}
        amended = [(each.label, each.windows.start) for own in revisions.values() for each in own[1:]]
        if with_prefix(stored, "metric:").keys() - spec.metrics.keys():
            self._delete_journals_of_removed_metrics(spec, change)
        id_rules = IdRules[stored.get("user_ids", "as_written").upper()] if "pin" in stored else IdRules.EXACT
        registration = Registration(
            replace(
                spec, id_rules=id_rules, old_cap_before={name: pinner.old_cap_before(name) for name in spec.metrics}
            ),
            pins.digest([pins.budget_pin(spec), current, *amended]),
            int(stored.get("partitions", self.partitions)),
            bytes.fromhex(stored.get("secret") or self._secrets.setdefault(key, secrets.token_hex(16))),
            revisions,
        )
        change.expected[key, "fingerprint"] = stored.get("fingerprint", "")
        change.set(key, stored, "fingerprint", registration.fingerprint)
        change.set(key, stored, "partitions", str(registration.partitions))
        change.set(key, stored, "secret", registration.secret.hex())
        return registration

    def _pin_reading(self, spec: Spec, stored: Mapping[str, str], change: Change) -> pins.Pin:
        """A stream that has no such pin yet adopts the spec's settings."""
        current = pins.reading_pin(spec)
        pinned = json.loads(stored["reading"]) if "reading" in stored else current
        if described := pins.describe_differences("stream", pinned, current, current | pinned):
            risk = "A user whose id is then read differently gets a fresh allowance"
            if not self.amend:
                raise DefinitionChangedError(
                    f"{spec.source}: {described}. Restore it, or pass --amend if the input has changed. {risk}"
                )
            change.fields[LEDGER, f"amended:{spec.stream.name}"] = pins.digest([stored["fingerprint"], current])
            change.notices.append(f"amended {described}. {risk}")
        change.set(StreamKeys(spec.stream.name).stream, stored, "reading", json.dumps(current))
        return current

    def _delete_journals_of_removed_metrics(self, spec: Spec, change: Change) -> None:
        keys = StreamKeys(spec.stream.name)
        for metric, period in sorted(stored_journals(self.ledger, keys)):
            if metric not in spec.metrics:
                if period == OF_ENTRIES and not self.amend:
                    raise DefinitionChangedError(
                        f"{spec.source}: metrics.{metric} is missing, and removing it deletes its users' entries for "
                        "good. Restore it, or pass --amend"
                    )
                change.deleted.append(keys.journal(metric, period))
                until = "for good, as its entries are gone" if period == OF_ENTRIES else "until its next period"
                change.notices.append(
                    f"{keys.name}: metric {metric} is no longer in the spec, so its record of users is deleted; if "
                    f"it comes back, it is withheld {until}"
                )

    def _reserve(
        self, registrations: list[Registration], streams: list[dict[str, str]], accounts: Accounts, change: Change
    ) -> None:
        specs, names = [each.spec for each in registrations], {each.name for each in registrations}
        key = BudgetKeys(accounts.name).budget

        def ours(account: str) -> bool:
            return account.partition("/")[0] in names

        shares = stated_shares(specs)
        before = {account: terms.share for account, terms in accounts.terms.items() if ours(account)}
        terms = {
            account_name(each.name, name): _terms(each, name) for each in registrations for name in each.spec.metrics
        }
        for account, own in terms.items():
            if own != accounts.terms.get(account):
                change.fields[key, f"terms:{account}"] = json.dumps(asdict(own))
        kept, kept_before = kept_back(specs), max(int(accounts.fields.get(f"kept_back:{name}", 0)) for name in names)
        if shares == before and kept == kept_before:
            if any(changed == (LEDGER, f"amended:{name}") for changed in change.fields for name in names):
                for spec in specs:
                    make_plan(spec, {account: accounts.reservation(account) for account in shares})
            return
        for name in names:
            change.set(key, accounts.fields, f"kept_back:{name}", str(kept or ""))
        reserved = reserve_shares(specs, [accounts.held(account) for account in accounts.terms if not ours(account)])
        for account in before.keys() - shares.keys():
            change.fields |= {(key, f"{field}:{account}"): "" for field in ("terms", "reserved", "reserved_later")}
        upcoming = {}
        for spec, stored in zip(specs, streams, strict=True):
            make_plan(spec, reserved)
            for name in spec.metrics:
                account, schedule = account_name(spec.stream.name, name), Schedule.of(spec, name)
                change.fields[key, f"reserved:{account}"] = str(reserved[account].first)
                later = json.dumps(reserved[account].later) if reserved[account].later else ""
                change.set(key, accounts.fields, f"reserved_later:{account}", later)
                first = 0 if self.serving_at is None else schedule.windows.index(self.serving_at)
                upcoming[account] = schedule, min(first, int(stored.get(f"next:{name}", first)))
        was = {account: (share, accounts.reservation(account)) for account, share in before.items()}
        now = {account: (share, reserved[account]) for account, share in shares.items()}
        touched = [each for each in accounts.periods if kept != kept_before or _in(each, was) != _in(each, now)]
        for period in touched:
            # A metric that has paid for its period has no use for more of it, and nor has one with no windows left.
            prepaid = [a for a in terms if terms[a].at(upcoming[a][0].in_period(period).start).is_prepaid]
            settled = {account: 0.0 for account in prepaid if accounts.spent(period, account).loss}
            settled |= {a: 0.0 for a in terms if not reserved[a].at(period) or accounts.has_ended(period, a)}
            self._replan(period, shares | settled, kept, upcoming, ours, accounts, change)
        if touched:
            change.notices.append(
                f"the shares of budget {accounts.name} changed: what is unspent is planned over the windows left"
            )

    def _replan(
        self,
        period: int,
        shares: Mapping[str, float | None],
        kept: int,
        upcoming: Mapping[str, tuple[Schedule, int]],
        ours: Callable[[str], bool],
        accounts: Accounts,
        change: Change,
    ) -> None:
        """Divide a period in which something is spent already."""
        key, stored = BudgetKeys(accounts.name).period(period), accounts.periods[period]
        spent = {a: accounts.spent(period, a).largest for a in {*accounts.spenders(period), *accounts.terms}}
        held = sum(
            units if ours(account) else max(units, accounts.reserved(period, account))
            for account, units in spent.items()
            if account not in shares
        )
        for account in filter(ours, spent.keys() - shares.keys()):
            change.set(key, stored, f"reserved:{account}", "")
            change.set(key, stored, f"units:{account}", "")
        for account, units in reserve(shares, UNITS - held, spent, kept).items():
            schedule, first = upcoming[account]
            windows = schedule.in_period(period)
            if units == accounts.reserved(period, account):
                each = accounts.window_units(period, account, len(windows))
            else:
                left = len(windows) - accounts.released(period, account)
                left = min(left, windows.stop - first) if first in windows else left
                each = (units - spent.get(account, 0)) // max(left, 1)
            change.set(key, stored, f"reserved:{account}", str(units))
            change.set(key, stored, f"units:{account}", str(each))


def _in(period: int, shares: Mapping[str, tuple[float | None, Reservation]]) -> dict[str, tuple[float | None, int]]:
    """The stated share and the units of each account that has any in this period."""
    return {account: (share, units.at(period)) for account, (share, units) in shares.items() if units.at(period)}


def _terms(registration: Registration, name: str) -> AccountTerms:
    """What the budget is told of a metric. The terms that an amendment ends are kept beside the new ones."""
    spec, metric = registration.spec, registration.spec.metrics[name]
    revisions = registration.revisions[name][:-1]
    earlier: list[list[Any]] = [[each.windows.stop, *_pricing(spec, each.definition)] for each in revisions]
    return AccountTerms(
        metric.share, str(metric.step), spec.stream.timezone, *_pricing(spec, metric), earlier, metric.start, metric.end
    )


def _pricing(spec: Spec, metric: Metric) -> tuple[int | None, str | None, int | None]:
    spending = spending_for(metric)
    return spending.mechanism(Share.unspent(spec.budget, 1, 0)).cost.largest or None, spending.name, spending.allowance
