"""What profiles and releases have shown, and how far a period's profiling has got."""

from __future__ import annotations

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from stream_dp.privacy.bounding.parts import Kind, value_scale
from stream_dp.privacy.noise.noisy import Noisy, NoisyParts
from stream_dp.privacy.spending.auto.steering.profile import Histogram, lengthened, usual_bound
from stream_dp.privacy.spending.auto.terms import Block, blocks_of
from stream_dp.spec.metric import Metric

# A key stands clear of the noise if it is this many times its size.
_CLEAR = 4
# A release has grown, and users are longer, at so many times what they were. A mean has moved by this part of itself.
_GROWN, _LONGER, _MOVED = 1.3, 1.5, 0.08


class Course(msgspec.Struct):
    """For one period. Activity is summed from the step `since`, and `definition` is that of the `Knowledge`."""

    definition: int
    since: int
    next_profile: int
    # The step at which a single window's lengths are to be profiled, if there is one.
    next_lengths: int = 0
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
    # The largest root mean square of a release since users' lengths were last found to hold.
    record: float
    releases: int = 1


class Known(msgspec.Struct):
    """Of one block: its users' squared lengths in a single window, and their activity over so many `windows`."""

    lengths: Histogram = ()
    activity: Histogram = ()
    windows: int = 0
    signal: Signal | None = None

    def take_lengths(self, users: Histogram) -> bool:
        """Returns whether they have grown. If so, activity is taken to have grown as much."""
        growth = usual_bound(users) / usual_bound(self.lengths) if self.lengths else 1
        if has_grown := growth > _LONGER:
            self.activity = lengthened(self.activity, growth**2)
        self.lengths = users
        return has_grown

    def take_activity(self, users: Histogram, windows: int) -> None:
        """Over few windows, users who seldom come look more active than they are."""
        if 2 * windows >= self.windows or usual_bound(users) < usual_bound(self.activity):
            self.activity, self.windows = users, max(windows, self.windows)
        # At worst, all of a user's activity was in one window.
        self.lengths = self.lengths or lengthened(users, windows, 1 / windows)


class Knowledge(msgspec.Struct):
    """Values are centred on `mean`, which has this `precision`. The profiles were drawn around `profiled_centre`."""

    definition: int
    blocks: list[Known]
    mean: float
    profiled_centre: float
    precision: float = 0
    # The least and the greatest mean that have been a surprise, since the last change.
    means_seen: tuple[float, float] | None = None

    @classmethod
    def nothing(cls, metric: Metric, definition: int) -> Knowledge:
        origin = value_scale(metric)[0] if metric.value_range else 0.0
        return cls(definition, [Known() for _ in blocks_of(metric)], origin, origin)

    def read_release(self, blocks: Sequence[Block], levels: Sequence[NoisyParts], kept: float, memory: float) -> bool:
        """Returns whether it is a surprise: much larger than those before, or with a mean unlike theirs.

        `memory` is in windows.
        """
        is_surprise = False
        for block, known in zip(blocks, self.blocks, strict=True):
            level = levels[block.level]
            part, now, was = level.parts[block.part.kind], _signal(block, level, kept), known.signal
            known.signal = now
            if was is None:
                continue
            noise = part.stddev / block.unit / kept / max(part.value.size, 1) ** 0.25
            has_grown = now.record > max(_GROWN * was.record, was.record + 3 * noise)
            is_surprise |= has_grown and not block.part.kind.is_centred
            # A record fades, so that one spike does not hide later growth for good.
            now.record = now.record if has_grown else was.record + min(now.record - was.record, 0) / (10 * memory)
            now.releases = 1 if has_grown else was.releases + 1
            gain = max(2 / (now.releases + 1), 1 / memory)
            for name in ("all_keys", "clear_keys", "largest", "typical"):
                setattr(now, name, getattr(was, name) + gain * (getattr(now, name) - getattr(was, name)))
        sums = [known for each, known in zip(blocks, self.blocks, strict=True) if each.part.kind == Kind.CENTRED_SUM]
        return (bool(sums) and self._follow_mean(levels[0], memory, bool(sums[0].lengths))) or is_surprise

    def _follow_mean(self, level: NoisyParts, memory: float, is_profiled: bool) -> bool:
        """Average the means of the keys whose counts stand clear of the noise. Returns whether this one surprises."""
        centred, count = level.parts[Kind.CENTRED_SUM], level.parts[Kind.COUNT]
        if not (clear := count.value > _CLEAR * count.stddev).any():
            return False
        events, (low, high) = count.value[clear], level.bounds
        mean = float(np.clip((level.centre or 0) + centred.value[clear] @ events / (events @ events), low, high))
        noise = centred.stddev / math.sqrt(events @ events)
        if not is_profiled and abs(mean - self.mean) < _CLEAR * noise:
            # Under the noise of a range that is far too wide, the mean would be a worse centre than none.
            return False
        least, greatest = self.means_seen or (mean, mean)
        is_surprise = max(least - mean, mean - greatest) > max(_MOVED * abs(self.mean), 3.5 * noise)
        if is_surprise or not self.means_seen:
            self.means_seen, self.precision = (min(least, mean), max(greatest, mean)), self.precision / 4
        precision = ((high - low) / noise) ** 2
        self.precision = self.precision * (1 - 1 / memory) + precision
        self.mean += precision / self.precision * (mean - self.mean)
        return is_surprise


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
        record=math.sqrt(max(mean_square, 0)),
    )


def _clear_sums(level: NoisyParts, centred: Noisy) -> np.ndarray:
    count = level.parts[Kind.COUNT]
    sums: np.ndarray = np.abs(centred.value + (level.centre or 0) * count.value)[count.value > _CLEAR * count.stddev]
    return sums
