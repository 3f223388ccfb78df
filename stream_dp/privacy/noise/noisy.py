"""Noisy totals in the units of the metric's value. Every statistic is computed from these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, Part
from stream_dp.spec.metric import Metric

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Noisy:
    """One part in its own units, with a row a key. Its noise is independent from entry to entry."""

    value: Floats
    stddev: float


@dataclass(frozen=True)
class NoisyParts:
    """`bounds` is the range of a value, or of an entry of a vector.

    With `automatic` bounds, `kept` estimates the fraction of events that bounding kept. Values are then centred on
    `centre` and not on the range's midpoint, and their squares are summed as they are.
    """

    parts: Mapping[str, Noisy]
    noise: Noise
    bounds: tuple[float, float] = (-1.0, 1.0)
    edges: tuple[float, ...] = ()
    automatic: bool = False
    centre: float | None = None
    kept: float | None = None


@dataclass(frozen=True)
class Calibration:
    """What automatic bounds have set for one window. `stated` is the release's `bounds` object.

    `parts` has each level's parts, in this window's steps. No user adds a greater length than `longest` steps.
    """

    parts: Sequence[dict[str, Part]]
    longest: float
    centre: float | None
    kept: float | None
    stated: Mapping[str, Any]


def in_units(metric: Metric, mechanism: Mechanism, steps: dict[Part, Floats]) -> NoisyParts:
    """Noisy totals, from lattice steps to the units of the value."""
    parts = {
        part.name: Noisy(
            (values if part.name in ("histogram", "vector") else values[:, 0]) * (part.unit / STEP),
            mechanism.stddev(part.sensitivity) * part.unit / STEP,
        )
        for part, values in steps.items()
    }
    bounds = (-metric.max_norm, metric.max_norm) if metric.max_norm else metric.bounds or (-1.0, 1.0)
    return NoisyParts(parts, metric.noise, bounds, metric.edges)
