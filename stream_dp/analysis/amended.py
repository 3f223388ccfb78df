"""What of two revisions of a metric still adds up: the keys that both list, and the parts that both measure alike."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stream_dp.errors import RollupError
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Noisy, NoisyParts
from stream_dp.release import Release

Key = tuple[str, ...]
Keyed = tuple[list[Key], NoisyParts]


def are_of_one_revision(one: Release, other: Release) -> bool:
    """Raises RollupError if they are not, and the later one counts something else."""
    if one.comparable_since != other.comparable_since:
        raise RollupError(
            f"the window from {other.start_text} is of a revision that counts something else than the first, by "
            "another filter, value or key field; add up the windows before the amendment apart from those after"
        )
    return one.revision == other.revision


def in_common(one: Keyed, other: Keyed, catch_all: str | None) -> tuple[Keyed, Keyed]:
    """Both, cut to the same parts and the same keys in the same order.

    `catch_all` is the key for unlisted values, if the lists differ: it then holds other values in each.
    """
    (keys, first), (other_keys, second) = one, other
    if first.noise != second.noise:
        raise RollupError("these windows have both Gaussian and Laplace noise; add up each kind apart")
    alike = {Kind.COUNT: True, Kind.USERS: True, Kind.FURTHEST: True, Kind.HISTOGRAM: first.edges == second.edges}
    same_values = (first.bounds, first.automatic) == (second.bounds, second.automatic)
    names = [name for name in first.parts if name in second.parts and alike.get(name, same_values)]
    both = set(other_keys)
    shared = [key for key in keys if key in both and catch_all not in key]
    if not names or (keys and not shared):
        raise RollupError("the revisions of this metric have no key or statistic in common; add up each apart")

    def cut(own: list[Key], noisy: NoisyParts) -> Keyed:
        places = {key: row for row, key in enumerate(own)}
        rows = np.array([places[key] for key in shared], np.int64)
        parts = {name: Noisy(noisy.parts[name].value[rows], noisy.parts[name].stddev) for name in names}
        centre = noisy.centre if Kind.CENTRED_SUM in names else None
        return shared, replace(noisy, parts=parts, centre=centre, automatic=first.automatic and second.automatic)

    return cut(keys, first), cut(other_keys, second)
