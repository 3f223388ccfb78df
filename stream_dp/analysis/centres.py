"""With automatic bounds each release centres its values on a figure of its own. These move parts to another."""

from __future__ import annotations

import math
from dataclasses import replace

from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Noisy, NoisyParts


def recentred(noisy: NoisyParts, centre: float) -> NoisyParts:
    """The parts as they would be around `centre`. Their noise then takes in some of the count's."""
    if noisy.centre is None:
        return noisy
    shift, count, first = noisy.centre - centre, noisy.parts[Kind.COUNT], noisy.parts[Kind.CENTRED_SUM]
    moved = {Kind.CENTRED_SUM: Noisy(first.value + shift * count.value, math.hypot(first.stddev, shift * count.stddev))}
    if second := noisy.parts.get(Kind.CENTRED_SQUARES):
        moved[Kind.CENTRED_SQUARES] = Noisy(
            second.value + 2 * shift * first.value + shift**2 * count.value,
            math.hypot(second.stddev, 2 * shift * first.stddev, shift**2 * count.stddev),
        )
    return replace(noisy, parts={**noisy.parts, **moved}, centre=centre)


def on_one_centre(one: NoisyParts, other: NoisyParts) -> tuple[NoisyParts, NoisyParts]:
    """The centre at which, once the two are added, the noise of the sum is again independent of the count's."""
    if one.centre is None or other.centre is None:
        return one, other
    variance, others = (each.parts[Kind.COUNT].stddev ** 2 for each in (one, other))
    centre = one.centre + (other.centre - one.centre) * others / (variance + others)
    return recentred(one, centre), recentred(other, centre)
