"""A window's way into the ledger: price, collect, add noise, commit. `run` and `serve` both call this."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterable, Sequence
from itertools import takewhile

from stream_dp.engine.carried_entries import CarriedEntries, why_status_is_unknown
from stream_dp.engine.carried_state import CarriedState, skipping_steps
from stream_dp.engine.cluster.shards import Shards, in_full
from stream_dp.engine.cut_off import CutOff
from stream_dp.errors import MetricFaultError, blamed_on
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.noiser import Noiser, NoisyRelease
from stream_dp.privacy.noise.noisy import Caveat
from stream_dp.privacy.noise.remembered import Remembered, remembered_keys
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending.state import Collected, StateLostError
from stream_dp.spec.metric.entry import STATUS
from stream_dp.store.ledger.accountant import Accountant, Outcome
from stream_dp.store.ledger.freeing import free_ended_shares
from stream_dp.store.ledger.group import Group, Price, Withheld
from stream_dp.store.ledger.outages import Outages

log = logging.getLogger(__name__)

# A group has at most so many windows, and is committed once they have about so many numbers.
GROUP_WINDOWS, _GROUP_NUMBERS = 64, 2**15


def _merged(totals: Iterable[Totals], remembered: Sequence[Remembered | None]) -> Totals:
    """Remembered keys get their rows here, or `Noiser` would have to copy every key in order to add them."""
    return Totals.merge(totals, also=[keys.texts if keys else None for keys in remembered])


class Releaser:
    """Releases one stream's windows during one term of its lease. `run` gives no `outages`: its files missed none."""

    def __init__(self, accountant: Accountant, sampler: Sampler, outages: Outages | None = None) -> None:
        self._accountant, self._sampler, self._outages = accountant, sampler, outages
        self.cut_off = CutOff()
        # Each revision of an amended metric has its own, under its label.
        revisions = accountant.registration.all_revisions
        self._noisers = {each.label: Noiser(each.spec, each.metric, sampler) for each in revisions}
        # By metric, as of its latest commit. A group takes them out, and puts them back only if it commits.
        self._carried: dict[str, CarriedState] = {}
        self._entries: dict[str, CarriedEntries] = {}
        # True until a share that an ended metric left is known to be freed. An earlier term may have stopped short.
        self._may_have_ended = any(each.until is not None for each in accountant.schedules.values())

    def release(self, windows: Sequence[tuple[str, int]], shards: Shards, seconds: float = math.inf) -> list[Outcome]:
        """The one release of the first (metric, window), and of as many of the next as can share its commit.

        No further window is begun after so many `seconds`.
        """
        until = time.monotonic() + seconds
        self._outages = self._outages and self._outages.read_once()
        self._free_ended_shares()
        while (stored := self._accountant.stored(*windows[0])) is None:
            if reason := why_status_is_unknown(self._accountant, self._outages, *windows[0]):
                self.withhold(*windows[0], reason, shards, at_any_cost=False)
                continue
            windows = self._up_to_a_released_one(windows)
            group, used, exact, numbers = Group(self._accountant), dict[str, CarriedState](), [], 0.0
            entered: dict[str, CarriedEntries] = {}
            for metric, window in windows:
                if numbers > _GROUP_NUMBERS or (len(group) and time.monotonic() > until):
                    break
                with blamed_on(metric):
                    # 1. Price the window, from the spec and the ledger alone.
                    price = group.price(metric, window)
                    if len(group) and self._waits_for_the_next_group(price, group, used, entered):
                        break
                    # 2. Note who enters. Collect the exact totals, in which the shards have bounded every user.
                    collected = self._enter(price, entered, shards) or self._collect(price, used, shards)
                    if isinstance(collected, Withheld):
                        group.add(price, collected)
                        continue
                    remembered = self._remembered(price, group)
                    totals = _merged(in_full(shards, metric, collected.totals), remembered)
                    # 3. Add the noise that the price pays for.
                    group.add(price, noisy := self._add_noise(price, totals, collected, remembered, group))
                exact.append((price.revision, totals.offered, totals.kept))
                numbers += self._numbers_held(noisy, collected)
            # 4. Charge, publish and move the journals on, all at once. If a price has changed meanwhile, nothing is
            # written, and this noise is dropped unseen.
            self._may_have_ended |= group.ends_a_metric
            states: list[CarriedState | CarriedEntries] = [*used.values(), *entered.values()]
            if outcomes := group.commit([step for state in states for step in state.stage()]):
                self._carried |= used
                self._entries |= entered
                for state in states:
                    state.forget_if_over()
                for each in exact:
                    self.cut_off.add(*each)
                self._free_ended_shares()
                return outcomes
        return [stored]

    def _waits_for_the_next_group(
        self, price: Price, group: Group, used: dict[str, CarriedState], entered: dict[str, CarriedEntries]
    ) -> bool:
        # State is stored once a commit, and what a metric leaves at its end changes the price of later windows.
        if (price.metric in used and not used[price.metric].leads_to(price)) or group.ends_a_metric:
            return True
        # `entry.status` goes by the release before. Only in `serve` can one in this group have been interrupted.
        if price.metric in entered:
            return self._outages is not None and STATUS in price.revision.definition.given_by
        return why_status_is_unknown(self._accountant, self._outages, price.metric, price.window) is not None

    def _free_ended_shares(self) -> None:
        if self._may_have_ended:
            free_ended_shares(self._accountant.ledger, self._accountant.registration.spec)
            self._may_have_ended = False

    def withhold(self, metric: str, window: int, reason: str, shards: Shards, at_any_cost: bool = True) -> None:
        """Give the window a release without numbers, unless it has one. The cost may be that its entries are lost."""
        while self._accountant.stored(metric, window) is None:
            group = Group(self._accountant)
            group.add(price := group.price(metric, window, with_noise=False), Withheld(reason))
            self._may_have_ended |= group.ends_a_metric
            entered: dict[str, CarriedEntries] = {}
            try:
                self._enter(price, entered, shards)
                steps = [step for entries in entered.values() for step in entries.stage()]
            except MetricFaultError as fault:
                if not at_any_cost:
                    raise
                log.warning("%s. The window's entries are lost, so all later windows are withheld too", fault)
                entered, steps = {}, []
            if group.commit([*steps, *skipping_steps(self._accountant, price)]):
                self._entries |= entered
        self._free_ended_shares()

    def _numbers_held(self, release: NoisyRelease, collected: Collected) -> float:
        """What a window adds to its group. Subscribers see where a group ends, so hidden keys must not decide that."""
        shown = sum(part.value.size for level in (release, *release.coarser) for part in level.noisy.parts.values())
        if collected.noise is None:
            return shown
        # Running totals also hold noise for their hidden keys.
        return math.inf if self._accountant.serving and release.level.discover else shown + collected.noise.noisy.size

    def _up_to_a_released_one(self, windows: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
        """The first, which is known to have no release, and those after it as far as they have none."""
        firsts, lasts, store = dict(reversed(windows[1:])), dict(windows[1:]), self._accountant.releases
        released = {name: store.released_windows(name, range(firsts[name], last + 1)) for name, last in lasts.items()}
        return [windows[0], *takewhile(lambda each: each[1] not in released[each[0]], windows[1:])]

    def _enter(self, price: Price, entered: dict[str, CarriedEntries], shards: Shards) -> Withheld | None:
        """Take in the window's entries, whether or not it can be published."""
        metric = price.metric
        if price.revision.definition.entry is None:
            return None
        if metric not in entered:
            entries = self._entries.pop(metric, None)
            try:
                if entries is None or not entries.is_current():
                    entries = CarriedEntries(self._accountant, price, shards)
            except StateLostError:
                log.warning("%s: its entries are gone from the ledger; to start again, give it a new name", metric)
                return Withheld("the record of when users entered is lost, or lacks a window")
            entered[metric] = entries
        if price.window < entered[metric].through:
            return Withheld("a later window is released, and this metric's go in order")
        entered[metric].take_in(price, shards)
        return None

    def _collect(self, price: Price, used: dict[str, CarriedState], shards: Shards) -> Collected | Withheld:
        """Readers see why a window is withheld, so that must not depend on events."""
        metric, accountant = price.metric, self._accountant
        if not price.affordable:
            return Withheld(f"the metric's share of budget {price.share.budget.name} is spent")
        if accountant.spending[price.revision.label].goes_in_order and price.window < price.through:
            return Withheld("a later window of the period is released, and this metric's go in order")
        if metric not in used:
            state = self._carried.pop(metric, None)
            try:
                if state is None or not state.leads_to(price):
                    state = CarriedState(accountant, price, shards)
            except StateLostError:
                log.warning("%s: the period's state is gone from the ledger; its windows are withheld", metric)
                return Withheld("the record of what users have contributed in this period is lost, or lacks a window")
            used[metric] = state
        return used[metric].collect(price, shards, self._sampler)

    def _add_noise(
        self, price: Price, totals: Totals, collected: Collected, remembered: Sequence[Remembered | None], group: Group
    ) -> NoisyRelease:
        noiser = self._noisers[price.revision.label]
        caveats = [Caveat.INTERRUPTED] if self._is_interrupted(price, collected, group) else []
        return noiser.add_noise(totals, price.mechanism, collected.noise, collected.calibration, remembered, caveats)

    def _is_interrupted(self, price: Price, collected: Collected, group: Group) -> bool:
        """Only stored outages and earlier releases decide."""
        # A running total lacks whatever the one before it lacked.
        if collected.noise and collected.noise.released:
            latest = group.latest_published(price.metric)
            if latest and Caveat.INTERRUPTED in latest.caveats:
                return True
        schedule = self._accountant.schedules[price.metric]
        start, end = schedule.start(price.window, price.first_step), schedule.end(price.window)
        stream = self._accountant.registration.name
        return self._outages is not None and self._outages.interrupt(stream, price.metric, start, end)

    def _remembered(self, price: Price, group: Group) -> list[Remembered | None]:
        """With `remember`, the keys of each level that need no threshold. Only what is published decides."""
        revision = price.revision
        if not revision.definition.remember:
            return []
        latest, secret = group.latest_published(price.metric), self._accountant.registration.secret
        # Once an amendment has the metric count something else, its keys are discovered anew.
        if latest and latest.comparable_since != revision.comparable_since:
            latest = None
        return remembered_keys(revision.definition, revision.spec.listed_keys(price.metric), latest, secret)
