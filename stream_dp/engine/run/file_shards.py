"""The shards of a `run`: they read the input together, and then give the totals of its windows in order."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future

from stream_dp.engine.cluster.actors import Actor
from stream_dp.engine.cluster.shards import Shards
from stream_dp.engine.memory.key_sample import KeySample
from stream_dp.engine.memory.limit import MIB, MemoryLimit
from stream_dp.engine.run.dealing import deal
from stream_dp.engine.run.file_shard import FileShard
from stream_dp.engine.run.input_check import BadRows, check_unreadable_share, describe
from stream_dp.engine.run.input_files import Work
from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.causes import without_quotes
from stream_dp.ingest.census import Census
from stream_dp.ingest.columns import MAX_ERRORS
from stream_dp.ingest.report import Report
from stream_dp.privacy.bounding.parts import parts_of, total_width
from stream_dp.privacy.bounding.totals import ShardTotals
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.model import Spec
from stream_dp.spec.revisions import metric_of

log = logging.getLogger(__name__)

# Once the cells are on disk, a release may take this much of the shards' memory for its keys.
_ROOM_FOR_KEYS = 0.75
# Totals are fetched for several windows at once, up to about this many numbers.
_FETCH_NUMBERS = 2**20

# Some windows, and each shard's answer to come.
_Asked = tuple[list[tuple[str, int]], list[Future[list[ShardTotals]]]]


class FileShards(Shards):
    actors: list[Actor[FileShard]]

    def __init__(self, actors: Sequence[Actor[FileShard]], spec: Spec, reach_ledger: bool) -> None:
        super().__init__(actors)
        self.reach_ledger = reach_ledger
        self._alone = {name for name, each in spec.metrics.items() if not (spending_for(each).carries or each.entry)}
        # Discovered keys are never fetched ahead, which would also drop the totals that a shard holds back.
        largest = max(
            _FETCH_NUMBERS if metric.discover else spec.key_count(name) * total_width(parts_of(metric.finest))
            for name, metric in spec.metrics.items()
        )
        self._most_at_once = min(max(_FETCH_NUMBERS // largest, 1), 64)
        self.expect(())

    def expect(self, order: Iterable[tuple[str, int]], ahead: bool = True) -> None:
        """`order` has each (label, window) that will be released, so that totals can be fetched ahead."""
        self._at_once = self._most_at_once if ahead else 1
        self._order = [each for each in order if each[0] in self._alone]
        self._places = {each: place for place, each in enumerate(self._order)}
        self._fetched: dict[tuple[str, int], Sequence[ShardTotals]] = {}
        self._coming: _Asked = [], []

    def totals(self, metric: str, window: int) -> Sequence[ShardTotals]:
        if metric not in self._alone:
            return super().totals(metric, window)
        if (wanted := (metric, window)) not in self._fetched:
            windows, calls = self._coming if wanted in self._coming[0] else self._ask_from(self._places[wanted])
            answers = [self._answer(index, call) for index, call in enumerate(calls)]
            self._fetched = dict(zip(windows, zip(*answers, strict=True), strict=True))
            # Shards bound the next windows while these are released.
            self._coming = self._ask_from(self._places[windows[-1]] + 1) if self._at_once > 1 else ([], [])
        # Totals that a shard held back can be fetched only once.
        return self._fetched.pop(wanted)

    def _ask_from(self, place: int) -> _Asked:
        windows = self._order[place : place + self._at_once]
        return windows, [actor.call(FileShard.totals, windows) for actor in self.actors if windows]

    def forget(self, released: Sequence[tuple[str, int]]) -> None:
        """Nothing waits for this: it only frees memory."""
        for actor in self.actors:
            actor.call(FileShard.forget, released)

    def read(self, work: Iterable[Work], bad_rows: BadRows, quote: bool, progress: Callable[[int], None]) -> Report:
        """Every shard parses pieces. The first bad row is the one reported, whichever piece finishes first.

        Without `quote`, only an error that stops at the first bad row shows a cell's text.
        """
        report, bad = Report(), list[tuple[int, int, str]]()
        for position, read in deal(self.actors, work, bad_rows):
            report.add(read.report)
            found = ((position, error.line, describe(read.source, error)) for error in read.report.errors)
            bad = sorted([*bad, *found])[:MAX_ERRORS]
            progress(read.size)
        if bad and bad_rows is BadRows.STOP:
            raise InputError(f"{bad[0][2]}. Nothing was spent. Mend the row, or pass --skip-bad-rows")
        messages = [message if quote else without_quotes(message) for *_, message in bad]
        if bad and bad_rows is BadRows.SKIP_A_FEW:
            census = Census()
            for part in self.ask(FileShard.census):
                census.add(part)
            check_unreadable_share(census, messages[0])
        for message in messages:
            log.warning("skipped %s", message)
        return report

    def finish(self, memory: MemoryLimit) -> None:
        """After `read`. If memory is short, a window's keys may be too many to release."""
        if not any(self.ask(FileShard.finish)):
            return
        keys = KeySample()
        for sample in self.ask(FileShard.spill_the_rest):
            keys.merge(sample)
        (size, label), room = keys.largest(), int(_ROOM_FOR_KEYS * memory.shards * memory.bytes_a_shard())
        if size > room:
            raise InputTooLargeError(
                f"the distinct keys of a window of {metric_of(label)} take about {size // MIB:,} MiB, and there are "
                f"{room // MIB:,} for them. Raise --memory, or use fewer or shorter keys. Nothing was spent"
            )
