"""How much automatic bounds may have taken from a group's total, by what the release has paid to publish.

They pull a value that is past the bound toward the centre. An effect in such values is then understated, or even
reversed, and more users would only make the wrong answer more certain. The window's check says about how many users'
worth was taken, but neither from which key nor how far out their values were. So each key allows for all of it, at the
end of the range.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import NoisyParts

# A user at the end of the range is taken to count in full if they keep this much of their weight.
_WHOLE = 0.99


def most_pulled(parts: NoisyParts, bounds: Mapping[str, Any] | None) -> tuple[float, float]:
    """How much lower and how much higher the total may really be. `bounds` is the release's object of that name."""
    if bounds is None or parts.centre is None:
        return 0, 0
    # Where the window's bounds were widened, the last check is of those that it was released with.
    checks = [check for check in bounds.get("checks", ()) if check["of"] == "all"]
    users = _users_taken(checks[-1], parts) if checks else math.inf
    below, above = parts.centre - parts.bounds[0], parts.bounds[1] - parts.centre
    # After a period's first release, regular users may have run out of credit, whatever their values.
    lower, higher = (
        users * each if each and (not bounds.get("is_first") or _is_pulled(parts, each)) else 0
        for each in (below, above)
    )
    return lower, higher


def _users_taken(check: Mapping[str, Any], parts: NoisyParts) -> float:
    """At most, the sum of 1 − w. The check has that of a power of it, and Hölder's inequality leads back."""
    found, power = max(check["users"], 0) + 2 * check["stddev"], check["power"]
    counted, taken = max(float(parts.parts[Kind.COUNT].value.sum()), 0), found
    # All users are those who are counted and those who are taken, so the answer is on both sides.
    for _ in range(50):
        taken = found ** (1 / power) * (counted + taken) ** (1 - 1 / power)
    return float(taken)


def _is_pulled(parts: NoisyParts, distance: float) -> bool:
    """A value counts as far as its user does while it costs no more than counting them, in each part's own noise."""
    count, powers = parts.parts[Kind.COUNT].stddev, {Kind.CENTRED_SUM: 1, Kind.CENTRED_SQUARES: 2}
    costs = [
        (count * distance ** powers[kind] / part.stddev) ** 2 for kind, part in parts.parts.items() if kind in powers
    ]
    return _WHOLE**2 * sum(costs) > len(costs)
