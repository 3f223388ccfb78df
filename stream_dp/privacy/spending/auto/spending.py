"""Automatic bounds, as a way of spending."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, Kind, Part, parts_of
from stream_dp.privacy.spending.auto.terms import SAVED, Terms, Yardstick
from stream_dp.privacy.spending.base import Share, Spending
from stream_dp.privacy.spending.state import (
    DEBITS,
    STEERING,
    Carried,
    Close,
    Collected,
    Past,
    State,
    StateLostError,
    States,
    WindowUsers,
)
from stream_dp.spec.metric import Level

if TYPE_CHECKING:
    from stream_dp.privacy.bounding.totals import Totals
    from stream_dp.privacy.noise.sampler import Sampler


@dataclass(frozen=True)
class AutoMechanism(Mechanism):
    needs_calibration = True


def _survey(yardstick: Yardstick, states: States, close: Close) -> NDArray[np.int64]:
    close(partial(states[DEBITS].observe, yardstick))
    histograms: NDArray[np.int64] = states[DEBITS].profile(yardstick)
    return histograms


def _debit(terms: Terms, states: States, close: Close) -> Totals:
    states[DEBITS].follow(terms)
    return close(states[DEBITS].bound)


class AutoBounds(Spending):
    name, carries, has_stated_bounds = "auto", (DEBITS, STEERING), False

    def mechanism(self, share: Share) -> AutoMechanism:
        return AutoMechanism(**vars(super().mechanism(share)))

    def most_for_one_window(self, share: Share) -> Cost:
        """A user who was absent until the period's last window may spend all their credit there."""
        return Cost(share.reserved)

    def new_state(self, carried: Carried, windows: int) -> State:
        from stream_dp.privacy.spending.auto.debits import AutoDebits
        from stream_dp.privacy.spending.auto.steering import Steering

        return AutoDebits(self.metric) if carried == DEBITS else Steering(self.metric, self.listed_keys)

    def resume(self, share: Share, past: Past, states: States) -> bool:
        """After windows with fixed bounds nobody has credit: what users had left is forfeit, and none was added."""
        if states[STEERING].spent != share.spent:
            if (latest := past.latest()) is None or latest.bounds is not None:
                raise StateLostError
            return False
        if not past.is_same_profile:
            states[STEERING].forget_users()
        return True

    def collect(
        self, share: Share, mechanism: Mechanism, states: States, users: WindowUsers, sampler: Sampler
    ) -> Collected:
        def survey(yardstick: Yardstick) -> NDArray[np.int64]:
            return reduce(np.add, users.visit(partial(_survey, yardstick)))

        terms, calibration = states[STEERING].open_window(share, mechanism, survey, sampler)
        learn = partial(states[STEERING].close_window, windows=share.windows)
        return Collected(users.visit(partial(_debit, terms)), calibration=calibration, learn=learn)

    def planned_parts(self, level: Level, mechanism: Mechanism, windows: int) -> tuple[dict[Kind, Part], float]:
        """The noise is taken to settle where a user with one event in every window just fits."""
        parts = {kind: replace(part, sensitivity=STEP / math.sqrt(1 - SAVED)) for kind, part in parts_of(level).items()}
        return parts, STEP * math.sqrt(windows * mechanism.parts)

    def note(self, windows: int) -> str:
        values = " A sum's noise follows the real values, which are taken here to be at the ends of the range."
        return (
            "Bounds are automatic, so the noise will follow the users. The figures above are for users with one event "
            f"in every window.{values if self.metric.range else ''}"
        )

    def describe_bounds(self) -> str:
        return (
            "Each user is scaled down as far as their own unspent budget requires. A noisy histogram of how active "
            "users are is published now and then, and paid for from the same share."
        )
