"""The public side of automatic bounds, window by window: take the charge, draw a profile if due, and set the noise."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, Kind, Part
from stream_dp.privacy.noise.noiser import NoisyRelease
from stream_dp.privacy.noise.noisy import Calibration, Record
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending.auto.advisor import Advisor
from stream_dp.privacy.spending.auto.credit import Counters, Profile
from stream_dp.privacy.spending.auto.terms import SQUARED_STEPS_A_UNIT, Terms, Yardstick, blocks_of
from stream_dp.privacy.spending.base import Share
from stream_dp.spec.metric import Metric

# Has the shards add the window to their users' activity, and returns the exact histograms of all users.
Survey = Callable[[Yardstick], NDArray[np.int64]]


class Steering:
    """`spent` is what the metric has been charged in the period, under any definition, as far as this has seen."""

    snapshot_bytes = 0

    def __init__(self, metric: Metric, listed_keys: int) -> None:
        self._metric, self._listed_keys, self._blocks = metric, listed_keys, blocks_of(metric)
        self._counters, self._step, self.spent = Counters(), 0, 0
        self._advice: Record = {}

    def apply(self, record: Record) -> None:
        credit, saved, self._step, self.spent = record["counters"].tolist()
        self._counters, self._advice = Counters(credit, saved), record

    def take_records(self, snapshot: bool) -> list[Record]:
        counters = [self._counters.credit, self._counters.saved, self._step, self.spent]
        return [{**self._advice, "counters": np.array(counters, np.int64)}]

    def forget_users(self) -> None:
        """Drop what profiles have shown. The counters stand."""
        self._advice = {}

    def open_window(
        self, share: Share, mechanism: Mechanism, survey: Survey, sampler: Sampler
    ) -> tuple[Terms, Calibration]:
        """The terms on which the shards bound users, and the noise that goes with them."""
        self._advisor = Advisor(self._metric, self._listed_keys, self._step + 1, self._advice)
        counters, advisor, charge = self._counters, self._advisor, mechanism.charge.loss
        self._step, self.spent = self._step + 1, share.spent + charge
        counters.undivided = charge
        counters.save(advisor.to_save(charge, share.windows))
        yardstick, profile = advisor.yardstick(), None
        if advisor.profile_is_due and counters.saved:
            exact = survey(yardstick)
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
        terms = Terms(yardstick, counters.credit, tuple(mechanism.scale(sensitivity) / stddev for stddev in stddevs))
        parts: list[dict[Kind, Part]] = [{} for _ in self._metric.levels]
        for block, steps in zip(self._blocks, terms.steps, strict=True):
            unit = block.unit * STEP / steps
            parts[block.level][block.part.kind] = replace(block.part, unit=unit, sensitivity=sensitivity)
        longest = math.sqrt(counters.credit * SQUARED_STEPS_A_UNIT)
        centre = yardstick.centre if Kind.CENTRED_SUM in parts[0] else None
        return terms, Calibration(parts, longest, centre, kept, self._statement(profile))

    def _statement(self, profile: Profile | None) -> dict[str, Any]:
        """The release's `bounds` object."""
        stated: dict[str, Any] = {"credit": self._counters.credit, "saved": self._counters.saved}
        if profile is not None:
            histograms = [
                {
                    "by": list(self._metric.levels[block.level].by),
                    "part": block.part.kind.value,
                    "first_length": block.unit * 2 ** (block.lowest / 2),
                    "users": np.rint(users).astype(np.int64).tolist(),
                }
                for block, users in zip(self._blocks, profile.users.value, strict=True)
            ]
            noise = {"stddev": profile.users.stddev, "stddev_of_draws": list(profile.draws)}
            stated["profile"] = {"cost": profile.cost, **noise, "histograms": histograms}
        return stated

    def close_window(self, release: NoisyRelease, windows: int) -> None:
        self._advisor.read_release([level.noisy for level in (release, *release.coarser)], windows)
        self._advice = self._advisor.record()
