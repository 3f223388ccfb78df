"""What profiles and releases have shown, and how far a period's profiling has got."""

from __future__ import annotations

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from stream_dp.privacy.bounding.parts import Kind, value_scale
from stream_dp.privacy.noise.noisy import Noisy, NoisyParts
from stream_dp.privacy.spending.auto.steering.profile import Histogram
from stream_dp.privacy.spending.auto.terms import Block, blocks_of
from stream_dp.spec.metric import Metric

# A key stands clear of the noise if it is this many times its size.
_CLEAR = 4


class Course(msgspec.Struct):
    """For one period. Activity is summed from the step `since`, and `definition` is that of the `Knowledge`."""

    definition: int
    since: int
    next_profile: int
    # What a user at the bound in every window has spent, and what looks have borrowed.
    paced: float = 0
    borrowed: int = 0
    # How far checks have lately run above what was expected, in their standard deviations.
    drift: float = 0


class Signal(msgspec.Struct):
    """The true values of one block's keys, in its units, averaged over some `releases`."""

    # The mean square of all keys, and of those that stand clear of the noise.
    all_keys: float
    clear_keys: float
    largest: float
    # The size of the median clear key's total, with centred values put back.
    typical: float
    # The root mean square in the latest release, and by how much that usually moves.
    latest: float
    movement: float = 0
    releases: int = 1


class Known(msgspec.Struct):
    """Of one block: its users' squared lengths in a single window, and their activity over so many `windows`."""

    lengths: Histogram = ()
    activity: Histogram = ()
    windows: int = 0
    signal: Signal | None = None


class Knowledge(msgspec.Struct):
    """Values are centred on `mean`, which has this `precision`. The profiles were drawn around `profiled_centre`."""

    definition: int
    blocks: list[Known]
    mean: float
    profiled_centre: float
    precision: float = 0

    @classmethod
    def nothing(cls, metric: Metric, definition: int) -> Knowledge:
        origin = value_scale(metric)[0] if metric.value_range else 0.0
        return cls(definition, [Known() for _ in blocks_of(metric)], origin, origin)

    def read_release(self, blocks: Sequence[Block], levels: Sequence[NoisyParts], kept: float, memory: float) -> bool:
        """Returns whether a block is much larger than in the release before. `memory` is in windows."""
        surprises = []
        for block, known in zip(blocks, self.blocks, strict=True):
            level = levels[block.level]
            part, now, was = level.parts[block.part.kind], _signal(block, level, kept), known.signal
            known.signal = now
            if was is None:
                continue
            moved, noise = now.latest - was.latest, part.stddev / block.unit / kept / max(part.value.size, 1) ** 0.25
            surprises.append(moved > 3 * (noise + was.movement))
            now.releases = 1 if surprises[-1] else was.releases + 1
            gain = max(2 / (now.releases + 1), 1 / memory)
            now.movement = was.movement + (abs(moved) - was.movement) / min(was.releases, 8)
            for name in ("all_keys", "clear_keys", "largest", "typical"):
                setattr(now, name, getattr(was, name) + gain * (getattr(now, name) - getattr(was, name)))
        if Kind.CENTRED_SUM in levels[0].parts:
            self._follow_mean(levels[0], 1.5 if any(surprises) else memory)
        return any(surprises)

    def _follow_mean(self, level: NoisyParts, memory: float) -> None:
        """Average the means of the keys whose counts stand clear of the noise, each by its precision."""
        centred, count = level.parts[Kind.CENTRED_SUM], level.parts[Kind.COUNT]
        if not (clear := count.value > _CLEAR * count.stddev).any():
            return
        events, (low, high) = count.value[clear], level.bounds
        mean = (level.centre or 0) + centred.value[clear] @ events / (events @ events)
        precision = float(events @ events) / (centred.stddev / (high - low)) ** 2
        self.precision = self.precision * (1 - 1 / memory) + precision
        self.mean = float(np.clip(self.mean + precision / self.precision * (mean - self.mean), low, high))


def _signal(block: Block, level: NoisyParts, kept: float) -> Signal:
    part, scale = level.parts[block.part.kind], block.unit * kept
    sizes, noise = np.abs(part.value).ravel() / scale, part.stddev / scale
    mean_square = float(np.mean(sizes**2) - noise**2) if sizes.size else 0.0
    clear = sizes[sizes > _CLEAR * noise]
    totals = _clear_sums(level, part) / scale if block.part.kind == Kind.CENTRED_SUM else clear
    return Signal(
        all_keys=mean_square,
        clear_keys=float(np.mean(clear**2)) if clear.size else 0.0,
        largest=float(clear.max(initial=0)),
        typical=float(np.sort(totals)[(totals.size - 1) // 2]) if totals.size else 0.0,
        latest=math.sqrt(max(mean_square, 0)),
    )


def _clear_sums(level: NoisyParts, centred: Noisy) -> np.ndarray:
    count = level.parts[Kind.COUNT]
    sums: np.ndarray = np.abs(centred.value + (level.centre or 0) * count.value)[count.value > _CLEAR * count.stddev]
    return sums
