"""Automatic bounds, as a way of spending."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, Kind, Part, parts_of
from stream_dp.privacy.noise.noisy import Calibration, NoisyParts, Verdict
from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.auto.looks import Looks, look_stddev
from stream_dp.privacy.spending.auto.steering.funds import FOR_CHECK, FOR_LOOKS, MOST_BORROWED, opening_part
from stream_dp.privacy.spending.auto.terms import SQUARED_STEPS_A_UNIT, Terms, Yardstick, blocks_of
from stream_dp.privacy.spending.base import Published, Share, Spending
from stream_dp.privacy.spending.state import (
    COUNTERS,
    DEBITS,
    KNOWLEDGE,
    Carried,
    Collected,
    Past,
    State,
    States,
    WindowUsers,
)
from stream_dp.spec.metric import Level

if TYPE_CHECKING:
    from stream_dp.privacy.bounding.window_state import Bounder
    from stream_dp.privacy.noise.sampler import Sampler

# A window borrows at most this part of what the later ones have.
_OF_LATER_WINDOWS = 0.3


@dataclass(frozen=True, kw_only=True)
class AutoMechanism(Mechanism):
    """`cost` is the window's even part of what is left. It takes `opening` more, and may borrow up to `loan`."""

    opening: int
    loan: int

    needs_calibration = True

    @property
    def charge(self) -> Cost:
        """The most. The release says how much of that it took."""
        return self.cost + Cost(self.opening + self.loan)


class AutoBounds(Spending):
    name, carries, has_stated_bounds = "auto", (DEBITS, COUNTERS, KNOWLEDGE), False
    plans_what_is_left = can_start_afresh = True

    def mechanism(self, share: Share) -> AutoMechanism:
        """What is unspent is planned over the unreleased windows, so the last of them is always paid for."""
        unspent, windows = max(share.reserved - share.spent, 0), max(share.windows - share.released, 1)
        opening = 0
        if not share.spent and not share.is_last:
            opening = int(unspent * opening_part(windows))
        even = (unspent - opening) // windows
        loan = min(MOST_BORROWED * share.reserved, _OF_LATER_WINDOWS * even * (windows - 1)) * (not share.is_last)
        return AutoMechanism(**vars(self._paid_with(share.budget, even)), opening=opening, loan=int(loan))

    def most_for_one_window(self, share: Share) -> Cost:
        """A user who was absent until the period's last window may spend all their credit there."""
        return Cost(share.reserved)

    def check_stddev(self, share: Share) -> float:
        return look_stddev(share.budget.rule(), int(FOR_CHECK * share.reserved / share.windows))

    def new_state(self, carried: Carried, windows: int) -> State:
        from stream_dp.privacy.spending.auto.debits import AutoDebits
        from stream_dp.privacy.spending.auto.states import Counters, Learnt

        return AutoDebits(self.metric) if carried == DEBITS else Counters() if carried == COUNTERS else Learnt()

    def resume(self, share: Share, past: Past, states: States) -> bool:
        """Credit stands only if the counters have seen every charge of the period. Otherwise it is forfeit."""
        states[KNOWLEDGE].keep_only_from(past.profiled_from)
        return bool(states[COUNTERS].spent == share.spent)

    def collect(
        self, share: Share, mechanism: Mechanism, states: States, users: WindowUsers, sampler: Sampler
    ) -> Collected:
        """1. Take the charge. 2. Look at the users, and bound them. 3. After the draw, state what was paid for."""
        from stream_dp.privacy.spending.auto.steering.advisor import Advisor

        assert isinstance(mechanism, AutoMechanism)
        counters = states[COUNTERS]
        purse = Purse(counters.credit, counters.saved, most=mechanism.charge.loss)
        purse.take(mechanism.cost.loss + mechanism.opening)
        looks = Looks(self.metric, mechanism, purse, users, sampler)
        knowledge = states[KNOWLEDGE].knowledge(self.metric)
        course = counters.course_for(knowledge)
        advisor = Advisor(self.metric, self.listed_keys, share, counters.step + 1, knowledge, course, purse, looks)
        advisor.bound_users()
        bounded, parts = looks.settle()

        def review(levels: Sequence[NoisyParts]) -> Verdict:
            kept, caveats = advisor.review(levels)
            # With no earlier release in the counters, nobody has spent any credit.
            place = {"afresh" if share.spent else "is_first": True} if not counters.step else {}
            stated = looks.statement() | place
            counters.move_on(purse, share.spent + purse.charge)
            return Verdict(replace(mechanism.cost, loss=purse.charge), stated, kept, caveats)

        centre = bounded.terms.yardstick.centre if Kind.CENTRED_SUM in parts[0] else None
        longest = math.sqrt(bounded.terms.credit * SQUARED_STEPS_A_UNIT)
        return Collected(bounded.totals, calibration=Calibration(parts, longest, centre, review))

    def bounder(self) -> Bounder:
        """With no looks to go by, every user has one unit of credit. That is enough to load the kernels."""
        from stream_dp.privacy.spending.auto.debits import AutoDebits, count_powers

        count_powers(np.ones(1), 0, np.zeros(1, np.int64))
        terms = Terms(Yardstick(1, 0.0, 1), 1, (1.0,) * len(blocks_of(self.metric)))
        return partial(AutoDebits(self.metric).bound_partition, terms, np.zeros(2, np.int64))

    def planned_parts(self, level: Level, mechanism: Mechanism, windows: int) -> tuple[dict[Kind, Part], float]:
        """The noise is taken to settle where a user with one event in every window just fits."""
        assert isinstance(mechanism, AutoMechanism)
        # In even parts: what such a user may spend in a window.
        pace = (1 - FOR_LOOKS) * (1 + mechanism.opening / max(windows * mechanism.cost.loss, 1))
        parts = {kind: replace(part, sensitivity=STEP / math.sqrt(pace)) for kind, part in parts_of(level).items()}
        return parts, STEP * math.sqrt(windows * mechanism.parts)

    def noise_ahead(self, share: Share, past: Published) -> dict[Kind, float]:
        from stream_dp.privacy.spending.auto.steering.forecast import noise_ahead

        return noise_ahead(self.metric, self.listed_keys, past, share)

    def note(self, windows: int) -> str:
        values = " A sum's noise follows the real values, which are taken here to be at the ends of the range."
        return (
            "Bounds are automatic, so the noise will follow the users. The figures above are for users with one event "
            f"in every window.{values if self.metric.range else ''}"
        )

    def advice_when_cut(self) -> str:
        return ". Readers get an estimate of that, as `kept`. A larger share or a longer window lets more be kept"

    def describe_bounds(self) -> str:
        return (
            "Each user is scaled down as far as their own unspent budget requires. Noisy figures of how active users "
            "are, and of how far they are scaled down, are published too, and paid for from the same share."
        )
