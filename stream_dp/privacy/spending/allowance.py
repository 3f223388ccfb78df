"""`max_windows`: the period is paid for at once, and each user has an allowance of that many full windows."""

from __future__ import annotations

import math
from dataclasses import dataclass

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.spending.base import Prepaid, Share
from stream_dp.privacy.spending.state import DEBITS, Carried, State


@dataclass(frozen=True, kw_only=True)
class AllowanceMechanism(Mechanism):
    """Each user has a filter of their own, so the period is one Gaussian mechanism at √max_windows the sensitivity."""

    max_windows: int

    def scale(self, sensitivity: float) -> float:
        return super().scale(sensitivity * math.sqrt(self.max_windows))


class Allowance(Prepaid):
    name, carries = "allowance", (DEBITS,)

    @property
    def allowance(self) -> int | None:
        return self.metric.max_windows

    def mechanism(self, share: Share) -> AllowanceMechanism:
        assert self.metric.max_windows
        return AllowanceMechanism(**vars(self._whole(share)), max_windows=min(self.metric.max_windows, share.windows))

    def most_for_one_window(self, share: Share) -> Cost:
        mechanism = self.mechanism(share)
        return Cost(math.ceil(mechanism.cost.loss / mechanism.max_windows))

    def new_state(self, carried: Carried, windows: int) -> State:
        from stream_dp.privacy.spending.allowance_debits import AllowanceDebits

        return AllowanceDebits()

    def note(self, windows: int) -> str:
        allowance = f"{self.metric.max_windows:,} full windows of the {windows:,}"
        return f"Each user has an allowance of {allowance}. {super().note(windows)}"

    def describe_bounds(self) -> str:
        return f"{super().describe_bounds()} They count in {self.allowance} full windows a period."
