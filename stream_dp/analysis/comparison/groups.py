"""What a release says about the users of each key, if each of them gave one value. Other releases are refused."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from stream_dp.analysis.comparison.pulling import most_pulled
from stream_dp.analysis.release_fields import read_content
from stream_dp.analysis.statistics.caveats import caveats_of
from stream_dp.analysis.statistics.intervals import centre_of, reach
from stream_dp.errors import ComparisonError
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Floats, NoisyParts
from stream_dp.release import Release


@dataclass(frozen=True)
class Groups:
    """For each key of a level, its noisy number of `users`, and the `total` of their values less `centre` each.

    `noise` has the variance of the total's noise, its covariance with that of the users, and the variance of theirs.
    `variance` is that of a user's value, if the release has it, and `variance_noise` the standard deviation of the
    noise in `users` times that. `pulled` is how much lower and higher a total may be than automatic bounds left it.
    """

    users: Floats
    total: Floats
    centre: float
    bounds: tuple[float, float]
    noise: tuple[float, float, float]
    caveats: list[str]
    is_automatic: bool
    pulled: tuple[float, float] = (0, 0)
    variance: Floats | None = None
    variance_noise: Floats | float = 0.0

    @property
    def offset(self) -> Floats:
        """The mean less the centre. Users that cannot be told from none would blow it up, so they draw it to 0."""
        offset: Floats = self.total / np.maximum(self.users, 2 * np.sqrt(self.noise[2]))
        return np.clip(offset, self.bounds[0] - self.centre, self.bounds[1] - self.centre)


def refuse_unless_comparable(release: Release) -> None:
    name = release.metric
    if release.status != "published":
        raise ComparisonError(f"this window of {name} was withheld, so it has nothing to compare: {release.reason}")
    if release.estimated:
        raise ComparisonError("estimates draw on other windows and keys, which hides differences; compare the release")
    if release.windows is not None:
        raise ComparisonError(
            "a roll-up counts a user once in each window and key, so its values are not independent; compare one "
            "release, with a window as long as the experiment, and use `totals` for coarser keys"
        )
    if release.cumulative:
        raise ComparisonError(f"{name} has running totals, in which a user counts again in each window")
    if release.max_windows:
        raise ComparisonError(
            f"{name} has max_windows, so regular users drop out, and an effect in them would be hidden"
        )
    if release.steps and release.bounds and not release.bounds.get("is_first"):
        raise ComparisonError(
            f'regular users of {name} can run out of credit and drop out; a funnel needs no bounds = "auto"'
        )
    if not release.keys:
        raise ComparisonError(f"{name} has no keys to compare; add the field with a user's variant to its `by`")
    if not (release.steps or release.per_user or release.by_user):
        raise ComparisonError(
            f"{name} does not have one value for each user, and a user's events are not independent, so their sampling "
            'error is unknown. Add per_user = "max" for a rate, or "sum" for an amount, with its mean; or use '
            "`steps`"
        )
    if not release.steps and Kind.CENTRED_SUM not in release.parts:
        raise ComparisonError(f'{name} has no mean to compare; add "mean" to its stats, and "variance" for an amount')


def chosen_step(release: Release, step: int | None) -> int | None:
    """For a funnel, the step whose rate is compared: the last, unless another is named."""
    if not release.steps:
        if step is not None:
            raise ComparisonError(f"{release.metric} has no steps; leave `step` out")
        return None
    if step is not None and step not in range(2, len(release.steps) + 1):
        raise ComparisonError(
            f"`step` must be from 2 to {len(release.steps)}, since each is compared as a rate of step 1"
        )
    return step or len(release.steps)


def groups_of(level: Release, step: int | None) -> Groups:
    parts = read_content(level)
    if step is not None:
        return _of_a_funnel(parts, step)
    return replace(_of_a_mean(parts), pulled=most_pulled(parts, level.bounds))


def _variance_of(parts: NoisyParts, kind: Kind) -> float:
    """Of Gaussian noise whose 95% interval is as wide as that of this part's noise."""
    return (parts.parts[kind].stddev * reach(parts.noise) / reach("gaussian")) ** 2


def _of_a_funnel(parts: NoisyParts, step: int) -> Groups:
    """A user's value is 1 if they reached the step, and 0 if they stopped before it."""
    furthest, each = parts.parts[Kind.FURTHEST].value, _variance_of(parts, Kind.FURTHEST)
    reached = furthest[:, step - 1 :]
    noise = each * reached.shape[1], each * reached.shape[1], each * furthest.shape[1]
    caveats = caveats_of([Kind.FURTHEST], parts)
    return Groups(furthest.sum(axis=1), reached.sum(axis=1), 0.0, (0.0, 1.0), noise, caveats, parts.automatic)


def _of_a_mean(parts: NoisyParts) -> Groups:
    users, total = parts.parts[Kind.COUNT].value, parts.parts[Kind.CENTRED_SUM].value
    noise = _variance_of(parts, Kind.CENTRED_SUM), 0.0, _variance_of(parts, Kind.COUNT)
    caveats, (centre, half) = (
        caveats_of([kind for kind in parts.parts if kind != Kind.HISTOGRAM], parts),
        centre_of(parts),
    )
    groups = Groups(users, total, centre, parts.bounds, noise, caveats, parts.automatic)
    if Kind.CENTRED_SQUARES not in parts.parts:
        return groups
    # With fixed bounds, squares are summed less the middle of their own range. With automatic bounds they are
    # weighted once, and so give at least the variance of the weighted values, which is what sampling moves.
    less, offset = 0.0 if parts.automatic else half**2 / 2, groups.offset
    square = parts.parts[Kind.CENTRED_SQUARES].value / np.maximum(users, 1) + less
    moved_by = _variance_of(parts, Kind.CENTRED_SQUARES) + 4 * offset**2 * noise[0] + (less + offset**2) ** 2 * noise[2]
    largest = (parts.bounds[1] - parts.bounds[0]) ** 2 / 4
    return replace(groups, variance=np.clip(square - offset**2, 0, largest), variance_noise=np.sqrt(moved_by))
