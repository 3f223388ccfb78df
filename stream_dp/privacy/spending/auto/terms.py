"""The public terms of one window: what the shards measure users against, and how far they let them count."""

from __future__ import annotations

from dataclasses import dataclass

from stream_dp.privacy.bounding.parts import Kind, Part, parts_of, value_scale
from stream_dp.spec.metric import Metric

# A profile's histograms have this many buckets, each twice as wide as the one before.
BUCKETS = 160
# The lattice of a window is chosen so that a squared length of this many steps costs one unit of the budget. A
# whole budget is then under 2⁶⁰, and a user's spend is an exact integer.
SQUARED_STEPS_A_UNIT = 2**20
# The most that one user adds to a check, or to a bucket of a profile.
STEPS_A_USER = 2**10


@dataclass(frozen=True)
class Block:
    """One part at one level. It has a noise of its own, and a histogram in each profile.

    Users are measured in multiples of `unit`. Bucket 0 ends at a squared length of 2 to the power of `lowest`.
    """

    level: int
    part: Part
    unit: float
    lowest: int

    @property
    def counts(self) -> bool:
        return self.part.kind.counts


def blocks_of(metric: Metric) -> list[Block]:
    blocks = []
    for number, level in enumerate(metric.levels):
        for kind, part in parts_of(level).items():
            if kind.counts:
                blocks.append(Block(number, part, 1.0, -32))
            else:
                unit = part.unit if kind == Kind.VECTOR else value_scale(metric)[1]
                blocks.append(Block(number, part, unit**2 if kind == Kind.CENTRED_SQUARES else unit, -124))
    return blocks


@dataclass(frozen=True)
class Yardstick:
    """How users are measured in the period's release number `step`, counted from 1.

    Values are centred on `centre`. A user's activity is summed from the step `since`.
    """

    step: int
    centre: float
    since: int


@dataclass(frozen=True)
class Terms:
    """`credit` is in units of the budget. `steps` has, for each block, the lattice steps in one of its units.

    A user whose weight is w adds (1 − w) to the power of `power` to the check.
    """

    yardstick: Yardstick
    credit: int
    steps: tuple[float, ...]
    power: int = 1
