"""The public side of automatic bounds, window by window: take the charge, draw a profile if due, and set the noise."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP
from stream_dp.privacy.noise.noiser import NoisyRelease, Record
from stream_dp.privacy.noise.noisy import Calibration
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending.auto.advisor import Advisor
from stream_dp.privacy.spending.auto.credit import Counters, Profile
from stream_dp.privacy.spending.auto.terms import SQUARED_STEPS_A_UNIT, Terms, Watch, blocks_of
from stream_dp.privacy.spending.base import Share
from stream_dp.spec.metric import Metric

# Has the shards add the window to their users' activity, and returns the exact histograms of all users.
Survey = Callable[[Watch], NDArray[np.int64]]


class Steering:
    """Made from the journal's latest record, and good for one window. Its own record commits with the release.

    `spent` is what the metric had been charged in the period as of that record, under any definition.
    """

    def __init__(self, metric: Metric, listed_keys: int, record: Record | None) -> None:
        self._metric, self._blocks = metric, blocks_of(metric)
        stored: list[int] = [0, 0, 0, 0] if record is None else record["counters"].tolist()
        credit, saved, self._step, self.spent = stored
        self._counters = Counters(credit, saved)
        self._advisor = Advisor(metric, listed_keys, self._step + 1, record)

    def open_window(
        self, share: Share, mechanism: Mechanism, survey: Survey, sampler: Sampler
    ) -> tuple[Terms, Calibration]:
        """The terms on which the shards bound users, and the noise that goes with them."""
        counters, advisor, charge = self._counters, self._advisor, mechanism.charge.loss
        self._step, self.spent = self._step + 1, share.spent + charge
        counters.undivided = charge
        counters.save(advisor.to_save(charge, share.windows))
        watch, profile = advisor.watch(), None
        if advisor.profile_is_due and counters.saved:
            exact = survey(watch)
            profile = Profile.drawn(exact, mechanism.rule, counters.take_savings(), sampler)
            counters.save(advisor.to_sharpen(profile.users, counters.undivided, charge, share.windows))
            if counters.saved:
                profile = profile.pooled(Profile.drawn(exact, mechanism.rule, counters.take_savings(), sampler))
            advisor.read_profile(profile.users, share.windows)
        added = counters.undivided
        counters.credit_the_rest()

        # At this sensitivity in every block, the mechanism's noise makes one unit buy `SQUARED_STEPS_A_UNIT`.
        sensitivity = math.sqrt(charge * SQUARED_STEPS_A_UNIT / mechanism.parts)
        stddevs, kept = advisor.choose_noise(mechanism, max(added, counters.credit // self._step))
        terms = Terms(watch, counters.credit, tuple(mechanism.scale(sensitivity) / stddev for stddev in stddevs))
        parts: list[dict[str, Any]] = [{} for _ in self._metric.levels]
        for block, steps in zip(self._blocks, terms.steps, strict=True):
            unit = block.unit * STEP / steps
            parts[block.level][block.part.name] = replace(block.part, unit=unit, sensitivity=sensitivity)
        longest = math.sqrt(counters.credit * SQUARED_STEPS_A_UNIT)
        centre = watch.centre if "centred_sum" in parts[0] else None
        return terms, Calibration(parts, longest, centre, kept, self._statement(profile))

    def _statement(self, profile: Profile | None) -> dict[str, Any]:
        """The release's `bounds` object."""
        stated: dict[str, Any] = {"credit": self._counters.credit, "saved": self._counters.saved}
        if profile is not None:
            histograms = [
                {
                    "by": list(self._metric.levels[block.level].by),
                    "part": block.part.name,
                    "first_length": block.unit * 2 ** (block.lowest / 2),
                    "users": np.rint(users).astype(np.int64).tolist(),
                }
                for block, users in zip(self._blocks, profile.users.value, strict=True)
            ]
            noise = {"stddev": profile.users.stddev, "stddev_of_draws": list(profile.draws)}
            stated["profile"] = {"cost": profile.cost, **noise, "histograms": histograms}
        return stated

    def close_window(self, release: NoisyRelease, windows: int) -> Record:
        """The record for the journal."""
        self._advisor.read_release([level.noisy for level in (release, *release.coarser)], windows)
        counters = [self._counters.credit, self._counters.saved, self._step, self.spent]
        return {"counters": np.array(counters, np.int64), **self._advisor.record()}
