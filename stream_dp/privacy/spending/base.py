"""What a way of spending decides: a window's price, how its users are bounded, and what is carried over."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import MAX_SCALE, Mechanism
from stream_dp.privacy.bounding.parts import parts_of
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Budget

if TYPE_CHECKING:
    from stream_dp.privacy.noise.noiser import CarriedNoise, Record
    from stream_dp.privacy.spending.auto.steering import Steering
    from stream_dp.privacy.spending.debits import Debits


@dataclass(frozen=True)
class Share:
    """A metric's units in a period of so many `windows`: all that it may spend, one window's part, and its spend."""

    budget: Budget
    windows: int
    reserved: int
    per_window: int
    spent: int = 0

    @classmethod
    def unspent(cls, budget: Budget, windows: int, reserved: int) -> Share:
        return cls(budget, windows, reserved, reserved // windows)


@dataclass(frozen=True)
class Spending:
    """Each window stands alone: it bounds users afresh, draws its own noise, and is charged for it."""

    metric: Metric
    listed_keys: int

    # Whether the period's first release is charged the whole share, and the later ones nothing.
    prepaid: ClassVar[bool] = False
    # Whether state is carried from window to window, in a journal. If so, windows must be released in order.
    carries: ClassVar[bool] = False

    def mechanism(self, share: Share) -> Mechanism:
        """The price of the next window."""
        return self._paid_with(share.budget, share.per_window)

    def _paid_with(self, budget: Budget, units: int) -> Mechanism:
        """A metric with a fixed cost takes no notice of `units`."""
        metric, rule, levels = self.metric, budget.rule(), self.metric.levels
        parts = len(parts_of(metric)) * len(levels)
        if metric.epsilon is None:
            mechanism = Mechanism.for_units(rule, metric.noise, units, parts)
        else:
            mechanism = Mechanism.for_guarantee(rule, metric.noise, metric.epsilon, metric.delta or 0, parts)
        # Each level with a discovered field can show a key that it should not, so those levels split the δ.
        thresholds = sum(bool(level.discover) for level in levels)
        return mechanism.discovering(budget.threshold_delta / thresholds) if thresholds else mechanism

    def can_draw(self, mechanism: Mechanism) -> bool:
        parts = (part for level in self.metric.levels for part in parts_of(level).values())
        return all(mechanism.scale(part.sensitivity) <= MAX_SCALE for part in parts)

    def most_for_one_window(self, share: Share) -> Cost:
        """The most that a user can lose by their events of a single window."""
        return self.mechanism(share).cost

    def new_debits(self) -> Debits | None:
        """An empty record of what users have used up, which bounds them in each window that it is given."""
        return None

    def carried_noise(self, windows: int, released: int) -> CarriedNoise | None:
        """Where later releases build on earlier draws: an empty state, for the records of `released` releases."""
        return None

    def steering(self, record: Record | None) -> Steering | None:
        """Where the noise follows earlier releases: what sets it for the next, from the latest record if any."""
        return None

    def note(self, windows: int) -> str | None:
        """What `plan` tells the operator about this way of spending."""
        return None


class Prepaid(Spending):
    """One Gaussian mechanism for the whole period."""

    prepaid = carries = True

    def _whole(self, share: Share) -> Mechanism:
        """Once the period is paid for, its noise follows from that charge, whatever the share has become."""
        whole = self._paid_with(share.budget, share.spent or share.reserved)
        # Any window may show a key that it should not, so the threshold's δ is still divided among them.
        return replace(whole, threshold_delta=whole.threshold_delta / share.windows, paid=share.spent > 0)

    def note(self, windows: int) -> str:
        return (
            "The whole share is charged with the first release. Late windows can run low, as regular users reach "
            "their limit and stop counting."
        )
