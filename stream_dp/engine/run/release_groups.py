"""Releases a run's windows in order. Small new ones go to the ledger in groups, and are shown once they are in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from stream_dp.engine.cluster.shards import Shards
from stream_dp.engine.release import Releaser
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.store.ledger.accountant import Accountant, Outcome
from stream_dp.store.ledger.drafts import DraftAccountant

_GROUP_WINDOWS = 64
_GROUP_BYTES = 2**20


class _KeptTotals(Shards):
    """A run's shards give a window's totals once. They are needed again if the window's draft is refused."""

    def __init__(self, shards: Shards) -> None:
        super().__init__(shards.actors)
        self._shards = shards
        self.kept: dict[tuple[str, int], Sequence[Totals]] = {}

    @property
    def numbers(self) -> int:
        return sum(totals.sums.size for answers in self.kept.values() for totals in answers)

    def totals(self, metric: str, window: int) -> Sequence[Totals]:
        if (metric, window) not in self.kept:
            self.kept[metric, window] = self._shards.totals(metric, window)
        return self.kept[metric, window]


class ReleaseGroups:
    def __init__(self, accountant: Accountant, drafts: DraftAccountant, sampler: Sampler, shards: Shards) -> None:
        self._drafts = drafts
        self._releaser, self._drafter = Releaser(accountant, sampler), Releaser(drafts, sampler)
        self._drafter.cut_off = self._releaser.cut_off
        self._shards, self._kept = shards, _KeptTotals(shards)
        self._drafted: list[tuple[str, int]] = []

    def release(self, order: Iterable[tuple[str, int]], released: Mapping[str, Mapping[int, int]]) -> Iterator[Outcome]:
        """`released` has each metric's windows that are known to have a release."""
        for metric, window in order:
            if window in released[metric] or not self._drafts.can_draft(metric):
                yield from self._send()
                yield self._releaser.release(metric, window, self._shards)
                continue
            self._drafter.release(metric, window, self._kept)
            self._drafted.append((metric, window))
            if len(self._drafted) == _GROUP_WINDOWS or self._drafts.bytes_held + 8 * self._kept.numbers > _GROUP_BYTES:
                yield from self._send()
        yield from self._send()
        self._releaser.cut_off.warn()

    def _send(self) -> Iterator[Outcome]:
        written = self._drafts.send()
        yield from written
        # If another stream was charged meanwhile, or anything else is amiss, the rest go one by one.
        for metric, window in self._drafted[len(written) :]:
            yield self._releaser.release(metric, window, self._kept)
        self._drafted.clear()
        self._kept.kept.clear()
