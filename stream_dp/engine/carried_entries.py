"""Keeps users' entries in step with their journal, which moves on with every release of the metric, withheld or not.

So the journal must end where the releases do. If it does not, entries are lost, and no later window is published:
calling everyone new would be a confidently wrong number. As with other carried state, the shards hold only copies,
which are loaded again after any release that did not commit.
"""

from __future__ import annotations

import contextlib
import math

from stream_dp.engine.cluster.shard import Shard
from stream_dp.engine.cluster.shards import Shards
from stream_dp.engine.shard_copies import ShardCopies
from stream_dp.errors import MetricFaultError, blamed_on
from stream_dp.privacy.entries.state import ENTRIES, Moment
from stream_dp.privacy.noise.noisy import Caveat
from stream_dp.privacy.spending.state import StateFileError, StateLostError
from stream_dp.release import Release
from stream_dp.spec.metric.entry import STATUS
from stream_dp.spec.revisions import sightings_label
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.group import Price
from stream_dp.store.ledger.journal import OF_ENTRIES, JournalStep
from stream_dp.store.ledger.outages import Outages

# Forgotten users are deleted by a snapshot, of which there are at least so many in each `forget_after`.
_DELETIONS = 4


class EntriesFileError(MetricFaultError):
    """A window that is released without its entries would end the metric, so it waits like one that failed."""

    def __str__(self) -> str:
        return f"a file with the entries of {self.metric} is missing or altered; restore it, or rename the metric"


class CarriedEntries:
    """One metric's, under all its revisions and through all periods. Loading raises `StateLostError` if need be."""

    def __init__(self, accountant: Accountant, price: Price, shards: Shards) -> None:
        self._accountant, self._metric, metric = accountant, price.metric, price.revision.definition
        self._schedule = accountant.schedules[price.metric]
        self._journal = accountant.journal(price.metric, OF_ENTRIES)
        self._head = self._journal.records.head
        # One past the latest window that is taken in.
        self.through = self._journal.head.through
        if self.through != accountant.releases.through(price.metric):
            raise StateLostError
        self._deletion_windows = math.ceil(metric.memory / _DELETIONS / metric.window.typical)
        # The windows since the last commit.
        self._windows: list[int] = []
        self._needs_sweep = True
        self._copies = ShardCopies(shards, sightings_label(price.metric), price.revision.label)
        self._copies.change(Shard.start_entries)
        try:
            self._copies.load(ENTRIES, self._journal)
        except StateFileError:
            raise EntriesFileError(price.metric) from None

    def is_current(self) -> bool:
        """Between commits: whether the journal is as this left it."""
        self._journal = self._accountant.journal(self._metric, OF_ENTRIES)
        return self._journal.records.head == self._head

    def take_in(self, price: Price, shards: Shards) -> None:
        """The window must not be before `through`."""
        self._copies.shards, self._copies.label = shards, price.revision.label
        self._copies.change(Shard.take_in_sightings, Moment.of(self._schedule, price.window))
        self._windows.append(price.window)
        self.through = price.window + 1

    def stage(self) -> list[JournalStep]:
        """Store what the windows changed. It takes effect only when their releases commit."""
        journal, windows, name = self._journal, self._windows, ENTRIES.name
        if not windows:
            return []
        if self.through == self._schedule.stop:
            return [journal.last_step()]
        with blamed_on(self._metric):
            if self._needs_sweep:
                # If steps are gone, it is unknown what is in use. The next load finds that out.
                with contextlib.suppress(StateLostError):
                    journal.sweep()
            deletes = self.through // self._deletion_windows > journal.head.through // self._deletion_windows
            snapshot = deletes or name in journal.head.due_for_snapshot()
            pointers, size = self._copies.stage(ENTRIES, snapshot, journal)
            step = journal.step(windows, {name: pointers}, [name] if snapshot else [], {name: size}, None)
        self._head, self._windows, self._needs_sweep = step.head, [], snapshot
        return [step]

    def forget_if_over(self) -> None:
        """Call it after a commit."""
        if self.through == self._schedule.stop:
            self._copies.drop()


def why_status_is_unknown(accountant: Accountant, outages: Outages | None, metric: str, window: int) -> str | None:
    """`entry.status` needs to know who was there in the window before. Those whom it missed would seem resurrected."""
    if STATUS not in accountant.registration.revision_at(metric, window).definition.given_by:
        return None
    store, schedule = accountant.releases, accountant.schedules[metric]
    if not (before := store.released_windows(metric, range(window - 1, window))):
        # `serve` may begin after windows that nobody released.
        is_gap = 0 < store.through(metric) < window
        return "the window before has no release, so who is returning is unknown" if is_gap else None
    release = Release.from_json(store.get(before[window - 1]))
    was_interrupted = Caveat.INTERRUPTED in release.caveats
    if outages and (release.cumulative or release.status != "published"):
        start, end = map(schedule.windows.start, (window - 1, window))
        was_interrupted = outages.interrupt(accountant.registration.name, metric, start, end)
    return "the window before was interrupted, so who is returning is unknown" if was_interrupted else None
