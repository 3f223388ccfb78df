"""Noisy totals in the units of the metric's value. Every statistic is computed from these."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.cost import Cost, Noise
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, Kind, Part
from stream_dp.spec.metric import Level

Floats = NDArray[np.float64]
# A change to carried state, as the journal stores it.
Record = Mapping[str, NDArray[Any]]


class Caveat(StrEnum):
    """Why a part may be further from the truth than its noise. Each follows from public or paid-for facts."""

    # Too few users were found to learn how much they send.
    UNPROFILED = "unprofiled"
    # Bounding took far more than was planned, and it was too late to widen the bounds.
    CUT = "cut"
    # The service was away for much of the window, so events may be missing.
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Noisy:
    """One part in its own units, with a row a key. Its noise is independent from entry to entry.

    `stddev` is the largest noise of any key. Where keys differ, `fractions` has each key's part of that.
    """

    value: Floats
    stddev: float
    fractions: Floats | None = None

    @property
    def stddevs(self) -> Floats | float:
        """Each key's noise, in a shape that goes with `value`."""
        if self.fractions is None:
            return self.stddev
        return self.stddev * self.fractions.reshape(-1, *[1] * (self.value.ndim - 1))


@dataclass(frozen=True)
class NoisyParts:
    """`bounds` is the range of a value, or of an entry of a vector.

    With `automatic` bounds, `kept` estimates the fraction of events that bounding kept. Values are then centred on
    `centre` and not on the range's midpoint, and their squares are summed as they are.
    """

    parts: Mapping[Kind, Noisy]
    noise: Noise
    bounds: tuple[float, float] = (-1.0, 1.0)
    edges: tuple[float, ...] = ()
    automatic: bool = False
    centre: float | None = None
    kept: float | None = None
    # Only for the parts that have any.
    caveats: Mapping[Kind, frozenset[Caveat]] = field(default_factory=dict)
    per_user: str | None = None


@dataclass(frozen=True)
class Verdict:
    """What automatic bounds say of a window once it is drawn. `stated` is the release's `bounds` object."""

    charge: Cost
    stated: Mapping[str, Any]
    kept: float | None
    caveats: Mapping[Kind, frozenset[Caveat]]


@dataclass(frozen=True)
class Calibration:
    """What automatic bounds have set for one window. `review` is to be given each level's noisy parts.

    `parts` has each level's parts, in this window's steps. No user adds a greater length than `longest` steps.
    """

    parts: Sequence[dict[Kind, Part]]
    longest: float
    centre: float | None
    review: Callable[[Sequence[NoisyParts]], Verdict]


def in_units(level: Level, mechanism: Mechanism, steps: dict[Part, Floats]) -> NoisyParts:
    """Noisy totals, from lattice steps to the units of the value."""
    parts = {
        part.kind: Noisy(
            (values if part.kind.is_list else values[:, 0]) * (part.unit / STEP),
            mechanism.stddev(part.sensitivity) * part.unit / STEP,
        )
        for part, values in steps.items()
    }
    metric = level.metric
    bounds = (-level.max_norm, level.max_norm) if level.max_norm else metric.value_range or (-1.0, 1.0)
    return NoisyParts(parts, metric.noise, bounds, metric.edges, per_user=metric.per_user)
