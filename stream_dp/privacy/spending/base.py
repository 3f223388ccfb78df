"""What a way of spending decides: a window's price, how its users are bounded, and what is carried over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import MAX_SCALE, Mechanism
from stream_dp.privacy.bounding.parts import STEP, Kind, Part, parts_of
from stream_dp.privacy.noise.noisy import NoisyParts
from stream_dp.privacy.spending.state import (
    DEBITS,
    NOISE,
    Carried,
    Close,
    Collected,
    Past,
    State,
    StateLostError,
    States,
    WindowUsers,
)
from stream_dp.spec.metric import Level, Metric
from stream_dp.spec.model import Budget

if TYPE_CHECKING:
    from stream_dp.privacy.bounding.totals import ShardTotals
    from stream_dp.privacy.bounding.window_state import Bounder
    from stream_dp.privacy.noise.sampler import Sampler


@dataclass(frozen=True)
class Share:
    """A metric's units in a period of so many `windows`: all that it may spend, one window's part, and its spend.

    So many windows are `released`. `is_last` says that nothing is carried past the next, as the period's last window is
    that one, or has been released.
    """

    budget: Budget
    windows: int
    reserved: int
    per_window: int
    spent: int = 0
    released: int = 0
    is_last: bool = False

    @classmethod
    def unspent(cls, budget: Budget, windows: int, reserved: int) -> Share:
        return cls(budget, windows, reserved, reserved // windows)


@dataclass(frozen=True)
class Published:
    """A metric's share as it stands, and of its latest releases, oldest first, the levels and the `bounds` object."""

    share: Share
    levels: Sequence[Sequence[NoisyParts]]
    bounds: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Spending:
    """Each window stands alone: it bounds users afresh, draws its own noise, and is charged for it."""

    metric: Metric
    listed_keys: int

    # As plans, budgets and the ledger name this way.
    name: ClassVar[str | None] = None
    # Whether the period's first release is charged the whole share, and the later ones nothing.
    prepaid: ClassVar[bool] = False
    # Whether each window gets an even part of what is unspent, so that the share lasts whatever earlier ones took.
    plans_what_is_left: ClassVar[bool] = False
    # What is carried from window to window, in a journal.
    carries: ClassVar[tuple[Carried, ...]] = ()
    # Whether a period's windows must be released by the calendar, and whether they can go on if its state is lost.
    goes_in_order: ClassVar[bool] = False
    can_start_afresh: ClassVar[bool] = False
    # Whether a release holds the period's earlier windows too, so that the spec's bounds span the period.
    accumulates: ClassVar[bool] = False
    # Whether the spec states the bounds, and so the noise.
    has_stated_bounds: ClassVar[bool] = True
    # The most windows that a period may have.
    most_windows: ClassVar[int | None] = None

    @property
    def allowance(self) -> int | None:
        """In how many full windows of a period a user may count, if that is limited."""
        return None

    def mechanism(self, share: Share) -> Mechanism:
        """The price of the next window."""
        return self._paid_with(share.budget, share.per_window)

    def _paid_with(self, budget: Budget, units: int) -> Mechanism:
        """A metric with a fixed cost takes no notice of `units`."""
        metric, rule, levels = self.metric, budget.rule(), self.metric.levels
        parts = len(parts_of(levels[0])) * len(levels)
        if metric.epsilon is None:
            mechanism = Mechanism.for_units(rule, metric.noise, units, parts)
        else:
            mechanism = Mechanism.for_guarantee(rule, metric.noise, metric.epsilon, metric.delta or 0, parts)
        # Each level with a discovered field can show a key that it should not, so those levels split the δ.
        thresholds = sum(level.discover for level in levels)
        return mechanism.discovering(budget.threshold_delta / thresholds) if thresholds else mechanism

    def can_draw(self, mechanism: Mechanism) -> bool:
        parts = (part for level in self.metric.levels for part in parts_of(level).values())
        return all(mechanism.scale(part.sensitivity) <= MAX_SCALE for part in parts)

    def most_for_one_window(self, share: Share) -> Cost:
        """The most that a user can lose by their events of a single window."""
        return self.mechanism(share).cost

    def check_stddev(self, share: Share) -> float | None:
        """In users: the noise of each window's check of how far they are scaled down, if there is one."""
        return None

    def new_state(self, carried: Carried, windows: int) -> State:
        """One of `carries`, empty, for a period of so many windows."""
        raise KeyError(carried)

    def resume(self, share: Share, past: Past, states: States) -> bool:
        """Whether to go on from the period's stored state, or start afresh. `states` are the coordinator's."""
        if share.spent and not past.is_current:
            raise StateLostError
        return True

    def collect(
        self, share: Share, mechanism: Mechanism, states: States, users: WindowUsers, sampler: Sampler
    ) -> Collected:
        """Have the shards bound the window's users. `states` are the coordinator's."""
        return Collected(users.totals())

    def bounder(self) -> Bounder:
        """Bounds the windows of one period in order, for a caller that stores nothing."""
        from stream_dp.privacy.bounding.window_state import bound_by_window

        debits: Any = self.new_state(DEBITS, 1) if DEBITS in self.carries else None
        return bound_by_window if debits is None else debits.bound

    def planned_parts(self, level: Level, mechanism: Mechanism, windows: int) -> tuple[dict[Kind, Part], float | None]:
        """The parts that `plan` reckons with, and any limit on the steps that one user adds beside their bounds."""
        return parts_of(level), None

    def noise_ahead(self, share: Share, past: Published) -> dict[Kind, float]:
        """For `plan`: the noise of each part of the next window's finest level, in the units of its values."""
        mechanism, parts = self.mechanism(share), parts_of(self.metric.finest)
        return {kind: mechanism.stddev(part.sensitivity) * part.unit / STEP for kind, part in parts.items()}

    def note(self, windows: int) -> str | None:
        """What `plan` tells the operator about this way of spending."""
        return None

    def advice_when_cut(self) -> str:
        """Ends the sentence that tells the operator how much the bounds cut off."""
        metric = self.metric
        limits = ["max_keys", *(["max_events"] if set(metric.stats) != {"users"} else [])]
        limits += ["max_windows"] if self.allowance else []
        could_be_automatic = metric.noise == "gaussian" and not self.accumulates and metric.epsilon is None
        remedy = 'Set bounds = "auto", or raise' if could_be_automatic else "Raise"
        return f", which its intervals do not show. {remedy} {' or '.join(limits)}"

    def describe_bounds(self) -> str:
        """For the privacy report."""
        return (
            f"A user with more than about {self.metric.max_events:,} event(s) on each of {self.metric.max_keys:,} "
            f"key(s) in {'the period' if self.accumulates else 'a window'} is scaled down."
        )


def _debit(states: States, close: Close) -> ShardTotals:
    return close(states[DEBITS].bound)


class Prepaid(Spending):
    """One Gaussian mechanism for the whole period."""

    prepaid, goes_in_order = True, True

    def _whole(self, share: Share) -> Mechanism:
        """Once the period is paid for, its noise follows from that charge, whatever the share has become."""
        whole = self._paid_with(share.budget, share.spent or share.reserved)
        # Any window may show a key that it should not, so the threshold's δ is still divided among them.
        return replace(whole, threshold_delta=whole.threshold_delta / share.windows, paid=share.spent > 0)

    def collect(
        self, share: Share, mechanism: Mechanism, states: States, users: WindowUsers, sampler: Sampler
    ) -> Collected:
        return Collected(users.visit(_debit), states.get(NOISE))

    def note(self, windows: int) -> str:
        return (
            "The whole share is charged with the first release. Late windows can run low, as regular users reach "
            "their limit and stop counting."
        )
