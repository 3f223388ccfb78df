"""The one place where exact totals become something that may be published."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import InitVar, dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import MAX_VALUES, STEP, TOTAL_LIMIT, Gate, Part, parts_of, total_width
from stream_dp.privacy.noise.noisy import Calibration, Caveat, Floats, NoisyParts, Verdict, in_units
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.spec.metric import Level
from stream_dp.spec.model import Spec
from stream_dp.spec.text import KEY_SEPARATOR

if TYPE_CHECKING:
    from stream_dp.privacy.bounding.texts import Texts
    from stream_dp.privacy.bounding.totals import Totals
    from stream_dp.privacy.noise.remembered import Remembered

# The most bytes that the discovered keys of one release may have together.
MAX_SHOWN_KEY_BYTES = 32 * 2**20

_MADE_BY_NOISER = object()


@dataclass(frozen=True, repr=False)
class NoisyRelease:
    """Noisy parts, and the mechanism that they were drawn under. The ledger publishes nothing else.

    `coarser` has the levels of the metric's `totals`, which that one mechanism pays for too. `windows_under` has,
    where keys are remembered, the windows in a row for which each key has been under the threshold.
    """

    level: Level
    mechanism: Mechanism
    verdict: Verdict | None
    keys: dict[str, list[str]]
    noisy: NoisyParts
    threshold: float | None
    windows_under: list[int] | None
    coarser: tuple[NoisyRelease, ...]
    maker: InitVar[object]

    def __post_init__(self, maker: object) -> None:
        if maker is not _MADE_BY_NOISER:
            raise TypeError("only Noiser.add_noise makes a NoisyRelease")

    @property
    def charge(self) -> Cost:
        return self.verdict.charge if self.verdict else self.mechanism.charge


class CarriedNoise(Protocol):
    """Noisy totals that build on the draws of the `released` earlier windows of the period."""

    released: int

    @property
    def coarser(self) -> Sequence[CarriedNoise]:
        """The same for each level of the metric's `totals`. `add_window` covers them."""

    @property
    def texts(self) -> Texts | None: ...

    @property
    def noisy(self) -> Floats: ...

    def add_window(self, totals: Totals, mechanism: Mechanism, sampler: Sampler) -> None: ...


class Noiser:
    """Adds noise to one metric's totals."""

    def __init__(self, spec: Spec, name: str, sampler: Sampler) -> None:
        listed, levels = spec.listed_keys(name), spec.metrics[name].levels
        self._sampler = sampler
        self._levels = [_LevelNoiser(level, i, level.keys_among(listed), sampler) for i, level in enumerate(levels)]

    def add_noise(
        self,
        totals: Totals,
        mechanism: Mechanism,
        carried: CarriedNoise | None = None,
        calibration: Calibration | None = None,
        remembered: Sequence[Remembered | None] = (),
        caveats: Collection[Caveat] = (),
    ) -> NoisyRelease:
        """`remembered` is empty, or has an entry for each level. `caveats` are for every part."""
        if (calibration is not None) != mechanism.needs_calibration:
            raise TypeError("automatic bounds, and only they, need a calibration")
        levels, current = list(totals.levels), mechanism
        remembered = remembered or [None] * len(levels)
        levels = [keys.added_to(level) if keys else level for level, keys in zip(levels, remembered, strict=True)]
        if carried is not None:
            current = mechanism.at_step(carried.released)
            carried.add_window(replace(levels[0], coarser=tuple(levels[1:])), mechanism, self._sampler)
        carried_by_level = [None] * len(self._levels) if carried is None else [carried, *carried.coarser]
        drawn = [
            each.draw(exact, current, noise, calibration, keys)
            for each, exact, noise, keys in zip(self._levels, levels, carried_by_level, remembered, strict=True)
        ]
        verdict = calibration.review([noisy for _, noisy, *_ in drawn]) if calibration else None
        finest, *coarser = (
            (each.level, mechanism, verdict, keys, _judged(noisy, verdict, caveats), threshold, under)
            for each, (keys, noisy, threshold, under) in zip(self._levels, drawn, strict=True)
        )
        others = tuple(NoisyRelease(*each, (), _MADE_BY_NOISER) for each in coarser)
        return NoisyRelease(*finest, others, _MADE_BY_NOISER)


def _judged(noisy: NoisyParts, verdict: Verdict | None, caveats: Collection[Caveat]) -> NoisyParts:
    own = verdict.caveats if verdict else {}
    by_part = {kind: found for kind in noisy.parts if (found := frozenset([*caveats, *own.get(kind, ())]))}
    return replace(noisy, kept=verdict.kept if verdict else None, caveats=by_part)


class _LevelNoiser:
    """Each level gets draws of its own, and a threshold of its own if it discovers keys."""

    def __init__(self, level: Level, number: int, listed: Sequence[str], sampler: Sampler) -> None:
        self.level = level
        self._number = number
        self._parts = parts_of(level)
        self._sampler = sampler
        self._listed = {} if level.discover else self._columns(listed)

    def draw(
        self,
        totals: Totals,
        mechanism: Mechanism,
        carried: CarriedNoise | None,
        calibration: Calibration | None,
        remembered: Remembered | None,
    ) -> tuple[dict[str, list[str]], NoisyParts, float | None, list[int] | None]:
        """The keys that are shown, their noisy parts, the threshold, and how long each key has been under it."""
        texts = totals.texts if carried is None else carried.texts
        parts = calibration.parts[self._number] if calibration else self._parts

        def noisy(part: Part, rows: NDArray[np.int64] | slice) -> NDArray[Any]:
            """It is called once for each part."""
            if carried is None:
                return self._fresh_noise(totals.sums[rows], part, mechanism)
            return carried.noisy[rows, part.columns]

        shown: NDArray[np.int64] | slice = slice(None)
        keys, drawn, stated_threshold, under = self._listed, {}, None, None
        if texts is not None:
            gate = Gate.of(self.level, parts, calibration.longest if calibration else None)
            threshold = mechanism.threshold(gate.part.sensitivity, gate.most_per_key, gate.cap)
            # The draw that decides is the draw that is published: a second one would cost again.
            gated = noisy(gate.part, shown)
            passed = gated[:, 0] >= threshold
            before = remembered.windows_under_for(texts) if remembered else np.full(len(texts), -1)
            shown, names = self._largest_that_fit(texts, np.flatnonzero(passed | (before >= 0)), gated[:, 0])
            keys, drawn = self._columns(names), {gate.part: gated[shown]}
            stated_threshold = threshold / STEP * gate.part.unit
            under = np.where(passed, 0, before + 1)[shown].tolist() if remembered else None
        steps = {
            part: (drawn[part] if part in drawn else noisy(part, shown)).astype(np.float64) for part in parts.values()
        }
        values = in_units(self.level, mechanism, steps)
        if calibration:
            values = replace(values, automatic=True, centre=calibration.centre)
        return keys, values, stated_threshold, under

    def _fresh_noise(self, sums: NDArray[np.int64], part: Part, mechanism: Mechanism) -> NDArray[np.int64]:
        exact = sums[:, part.columns]
        noise = self._sampler.draw(mechanism.noise, mechanism.scale(part.sensitivity), exact.size)
        # Equal to clamping the true sum, which is post-processing, but with no overflow on the way.
        noisy: NDArray[np.int64] = exact + np.clip(noise, -2 * TOTAL_LIMIT, 2 * TOTAL_LIMIT).reshape(exact.shape)
        return np.clip(noisy, -TOTAL_LIMIT, TOTAL_LIMIT)

    def _largest_that_fit(
        self, texts: Texts, passed: NDArray[np.int64], gated: NDArray[Any]
    ) -> tuple[NDArray[np.int64], list[str]]:
        """The keys to show, sorted by text. Choosing among them reads only what may be published."""
        candidates = texts.take(passed)
        names = candidates.decode()
        by_text = np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
        by_size = np.argsort(-gated[passed[by_text]], kind="stable")
        levels = len(self.level.metric.levels)
        room = np.cumsum(np.diff(candidates.offsets)[by_text[by_size]]) <= MAX_SHOWN_KEY_BYTES // levels
        kept = by_text[np.sort(by_size[room][: MAX_VALUES // levels // total_width(self._parts)])]
        return passed[kept], [names[i] for i in kept.tolist()]

    def _columns(self, keys: Sequence[str]) -> dict[str, list[str]]:
        if len(self.level.by) == 1:
            return {self.level.by[0]: list(keys)}
        rows = [key.split(KEY_SEPARATOR) for key in keys]
        return {field: [row[i] for row in rows] for i, field in enumerate(self.level.by)}
