"""A pattern that repeats every so many windows, learned for each series."""

from __future__ import annotations

import numpy as np

from stream_dp.analysis.estimates.columns import Belief, Flags, Positions, moved
from stream_dp.privacy.noise.noisy import Floats

# A pattern is an average over about this many of the latest cycles.
_CYCLES = 24


class Season:
    """For each place in the cycle, the average of how far the series stood there from its mean over one cycle."""

    def __init__(self, period: int) -> None:
        self.period = period
        self._latest, self._pattern, self._visits = np.zeros((3, period, 0))
        self._misfit, self._compared = np.zeros((2, 0))

    def rearrange(self, sources: Positions) -> None:
        for name in ("_latest", "_pattern", "_visits", "_misfit", "_compared"):
            setattr(self, name, moved(getattr(self, name), sources))

    def predict(self, window: int) -> Belief:
        """What the season adds in this window. A pattern that chance could have made is shrunk toward nothing."""
        place = window % self.period
        chance = self._misfit / np.clip(self._visits[place], 1, 2 * _CYCLES)
        strength = self._pattern.var(axis=0, ddof=1)
        trust = np.maximum(1 - chance / np.maximum(strength, 1e-300), 0)
        return Belief(trust * (self._pattern[place] - self._pattern.mean(axis=0)), trust * chance)

    def observe(self, window: int, value: Floats, noise: Floats, seen: Flags) -> None:
        place = window % self.period
        visits = self._visits[place]
        visits += seen
        self._latest[place] = np.where(seen, value, self._latest[place])
        visited = self._visits > 0
        places = visited.sum(axis=0)
        mean = self._latest.sum(axis=0) / np.maximum(places, 1)

        # The first cycle is the first guess at the pattern.
        begun = np.flatnonzero(seen & (visits == 1) & (places == self.period) & (self._compared == 0))
        self._pattern[:, begun] = self._latest[:, begun] - mean[begun]
        self._misfit[begun] = noise[begun]

        again = seen & (visits > 1)
        error = (value - mean - self._pattern[place]) * again
        # Once the pattern is known, one odd window may move it only a little.
        limit = np.where(visits > 2, 3 * np.sqrt(np.maximum(self._misfit, noise)), np.inf)
        error = np.clip(error, -limit, limit)
        self._pattern[place] += error / np.clip(visits, 1, _CYCLES)
        self._compared += again
        misfit = error**2 * (1 - 1 / np.maximum(visits, 1))
        self._misfit += again * (misfit - self._misfit) / np.minimum(self._compared + 1, 3 * self.period)
