"""Keeps what one revision of a metric carries through one period in step with its journals, which have the last word.

The shards hold their users' states, and this process the others. All are copies: after any release that did not
commit, they are dropped and loaded again. So nobody is debited twice, and no debit is forgotten.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from stream_dp.engine.cluster.shard import Shard
from stream_dp.engine.cluster.shards import Shards
from stream_dp.engine.shard_copies import ShardCopies
from stream_dp.errors import blamed_on
from stream_dp.privacy.bounding.totals import ShardTotals
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending.state import (
    Carried,
    Close,
    Collected,
    Lifetime,
    Owner,
    Past,
    State,
    StateLostError,
    States,
)
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.group import Price
from stream_dp.store.ledger.journal import LASTING, Journal, JournalStep

log = logging.getLogger(__name__)

R = TypeVar("R")


class CarriedState:
    """A metric that carries nothing has one too, with no journal. Loading raises `StateLostError` if need be."""

    def __init__(self, accountant: Accountant, price: Price, shards: Shards) -> None:
        self._accountant, self._price = accountant, price
        self._label = price.revision.label
        self._spending = accountant.spending[self._label]
        self._journals = self._open_journals()
        self._heads = {lifetime: journal.records.head for lifetime, journal in self._journals.items()}
        # The windows since the last commit, and the states whose next records must replace their past.
        self._windows: list[int] = []
        self._snapshots: set[str] = set()
        self._released, self._is_over, self._needs_sweep = price.share.released, False, True
        self._copies = ShardCopies(shards, price.metric, self._label)
        self._own: dict[Carried, State] = {}
        if self._journals:
            self._load()

    def _open_journals(self) -> dict[Lifetime, Journal]:
        periods = {Lifetime.PERIOD: self._price.period, Lifetime.METRIC: LASTING}
        lifetimes = dict.fromkeys(each.lifetime for each in self._spending.carries)
        return {each: self._accountant.journal(self._price.metric, periods[each]) for each in lifetimes}

    def _load(self) -> None:
        price, spending = self._price, self._spending
        for carried in (each for each in spending.carries if each.owner != Owner.SHARDS):
            state = self._own[carried] = spending.new_state(carried, price.share.windows)
            journal = self._journals[carried.lifetime]
            if carried.owner == Owner.COORDINATOR:
                for record in journal.records.read(journal.pointers(carried.name)):
                    state.apply(record)
            elif small := journal.small():
                state.apply(small)
        head = (self._journals.get(Lifetime.PERIOD) or self._journals[Lifetime.METRIC]).head
        past = Past(head.windows, head.through == price.through, price.revision.profiled_from)
        if not spending.resume(price.share, past, self._own):
            self._start_afresh()
        try:
            self._load_shards()
        except StateLostError:
            if not spending.can_start_afresh:
                raise
            log.warning("%s: the record of what users have spent is gone, so their credit starts again", price.metric)
            self._start_afresh()
            self._load_shards()

    def _start_afresh(self) -> None:
        """The period's states become empty, and replace what is stored."""
        self._snapshots = {each.name for each in self._spending.carries if each.lifetime == Lifetime.PERIOD}
        for carried in (each for each in self._own if each.name in self._snapshots):
            self._own[carried] = self._spending.new_state(carried, self._price.share.windows)

    def _load_shards(self) -> None:
        self._copies.change(Shard.start, self._price.share.windows)
        for carried in self._spending.carries:
            if carried.owner == Owner.SHARDS and carried.name not in self._snapshots:
                self._copies.load(carried, self._journals[carried.lifetime])

    def leads_to(self, price: Price) -> bool:
        """Whether this is the state that the priced window starts from."""
        if not self._journals:
            return price.revision.label == self._label
        own = self._label, self._price.period, self._released
        if (price.revision.label, price.period, price.share.released) != own or self._is_over:
            return False
        if not self._windows:
            self._journals = self._open_journals()
        return all(journal.records.head == self._heads[lifetime] for lifetime, journal in self._journals.items())

    def collect(self, price: Price, shards: Shards, sampler: Sampler) -> Collected:
        """Have the shards bound each user, by what that user has left if the metric carries that."""
        self._price, self._copies.shards = price, shards
        self._released, self._is_over = price.share.released + 1, price.share.is_last
        self._windows.append(price.window)
        return self._spending.collect(price.share, price.mechanism, self._own, self, sampler)

    def totals(self) -> Sequence[ShardTotals]:
        """This and `visit` are for the way of spending, while it collects a window."""
        return self._copies.shards.totals(self._label, self._price.window)

    def visit(self, action: Callable[[States, Close], R]) -> Sequence[R]:
        return [
            answer for answers in self._copies.change(Shard.visit, self._price.window, action) for answer in answers
        ]

    def stage(self) -> list[JournalStep]:
        """Store what the collected windows changed. It takes effect only when their releases commit."""
        with blamed_on(self._label):
            steps = {lifetime: self._stage(lifetime, journal) for lifetime, journal in self._journals.items()}
        self._heads = {lifetime: step.head for lifetime, step in steps.items()}
        self._needs_sweep = bool(self._snapshots)
        self._windows, self._snapshots = [], set()
        return list(steps.values())

    def _stage(self, lifetime: Lifetime, journal: Journal) -> JournalStep:
        if lifetime == Lifetime.PERIOD and self._is_over:
            return journal.last_step()
        if self._needs_sweep:
            # If steps are gone, it is unknown what is in use. The next load finds that out.
            with contextlib.suppress(StateLostError):
                journal.sweep()
        self._snapshots |= journal.head.due_for_snapshot()
        staged, sizes, small = {}, {}, None
        for carried in (each for each in self._spending.carries if each.lifetime == lifetime):
            name, snapshot = carried.name, carried.name in self._snapshots
            if carried.owner == Owner.HEAD:
                [small] = self._own[carried].take_records(snapshot=True)
            elif carried.owner == Owner.COORDINATOR:
                staged[name] = list(map(journal.records.stage, self._own[carried].take_records(snapshot)))
                sizes[name] = self._own[carried].snapshot_bytes
            else:
                staged[name], sizes[name] = self._copies.stage(carried, snapshot, journal)
        return journal.step(self._windows, staged, self._snapshots, sizes, small)

    def forget_if_over(self) -> None:
        """Call it after a commit."""
        if self._journals and self._is_over:
            self._own = {}
            self._copies.drop()


def skipping_steps(accountant: Accountant, price: Price) -> list[JournalStep]:
    """Take a prepaid period's journal past a window that is withheld, so that the later windows can go on from it.

    Running totals cannot go on, since every later one would lack that window's events.
    """
    spending = accountant.spending[price.revision.label]
    if spending.prepaid and not spending.accumulates:
        with contextlib.suppress(StateLostError):
            journal = accountant.journal(price.metric, price.period)
            if 0 < journal.head.through == price.through <= price.window:
                return [journal.step([price.window], {}, (), journal.head.whole_bytes, None)]
    return []
