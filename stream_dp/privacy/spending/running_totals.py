"""`cumulative`: releases are running totals, from one matrix-factorisation mechanism over the period."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import CAP_FACTOR, parts_of
from stream_dp.privacy.spending.base import Prepaid, Share
from stream_dp.privacy.spending.factorisation import MAX_WINDOWS, Factorisation
from stream_dp.privacy.spending.state import DEBITS, NOISE, Carried, Past, State, States

# Covers the floating point in column norms, and in the test of whether a user's events still fit.
_MARGIN = 1 + 1e-8
# Each entry of Cx is within this many steps of its true value, with or without a user.
_ROUNDING = 0.51


@dataclass(frozen=True, kw_only=True)
class RunningMechanism(Mechanism):
    """Publishes round(Cx) + z, where a user's x, summed in absolute value over windows, has length ≤ R.

    By the triangle inequality that user moves Cx by at most R times C's longest column. Rounding can differ
    in every window of each of the `keys` that they touch. `step` counts the releases before this one.
    """

    factorisation: Factorisation
    keys: int
    step: int

    def at_step(self, step: int) -> RunningMechanism:
        return replace(self, step=step)

    def over_the_period(self, sensitivity: float) -> float:
        """How far one user can move everything that gets noise in the period, given a part's own sensitivity."""
        rounding = 2 * _ROUNDING * math.sqrt(self.keys * self.factorisation.windows)
        return _MARGIN * sensitivity * self.factorisation.column_norm + rounding

    def scale(self, sensitivity: float) -> float:
        return super().scale(self.over_the_period(sensitivity))

    def stddev(self, sensitivity: float) -> float:
        return self.scale(sensitivity) * float(self.factorisation.gains[self.step])

    def threshold(self, sensitivity: float, most_per_key: float, cap: int) -> int:
        """A total's noise is a weighted sum of discrete Gaussians, so its tail is at most exp(−z²/2)."""
        margin = self.stddev(sensitivity) * math.sqrt(2 * math.log(cap / self.threshold_delta))
        drift = _ROUNDING * float(self.factorisation.drifts[self.step])
        return math.ceil(_MARGIN * (most_per_key + margin + drift)) + 1


class RunningTotals(Prepaid):
    name, carries = "cumulative", (DEBITS, NOISE)
    accumulates, most_windows = True, MAX_WINDOWS

    def mechanism(self, share: Share) -> RunningMechanism:
        """At the period's last step, which is its noisiest."""
        keys = CAP_FACTOR * self.metric.max_keys if self.metric.discover else self.listed_keys
        if not all(level.discover for level in self.metric.levels):
            # A level whose keys are all listed has no cap.
            keys = max(keys, self.listed_keys)
        matrix = Factorisation.for_windows(share.windows)
        return RunningMechanism(**vars(self._whole(share)), factorisation=matrix, keys=keys, step=share.windows - 1)

    def new_state(self, carried: Carried, windows: int) -> State:
        from stream_dp.privacy.spending.running_debits import RunningDebits
        from stream_dp.privacy.spending.running_noise import RunningNoise

        if carried == DEBITS:
            return RunningDebits(len(self.metric.levels))
        (finest, *levels), matrix = self.metric.levels, Factorisation.for_windows(windows)
        coarser = [RunningNoise(parts_of(level), level.discover, matrix) for level in levels]
        return RunningNoise(parts_of(finest), finest.discover, matrix, coarser)

    def resume(self, share: Share, past: Past, states: States) -> bool:
        for level in (states[NOISE], *states[NOISE].coarser):
            level.released = past.windows
        return super().resume(share, past, states)

    def note(self, windows: int) -> str:
        return (
            "Releases are running totals since the period began, and the figures are for the last, which is the "
            f"noisiest. max_keys and max_events bound a user over the whole period. {super().note(windows)}"
        )
