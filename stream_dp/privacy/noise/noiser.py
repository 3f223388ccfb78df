"""The one place where exact totals become something that may be published."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import MAX_VALUES, STEP, TOTAL_LIMIT, Gate, Part, parts_of, total_width
from stream_dp.privacy.noise.noisy import Floats, NoisyParts, in_units
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import KEY_SEPARATOR, Spec

if TYPE_CHECKING:
    from stream_dp.privacy.bounding.texts import Texts
    from stream_dp.privacy.bounding.totals import Totals

# The most bytes that the discovered keys of one release may have together.
MAX_SHOWN_KEY_BYTES = 32 * 2**20

# A change to carried state, as the journal stores it.
Record = Mapping[str, NDArray[Any]]

_MADE_BY_NOISER = object()


@dataclass(frozen=True, repr=False)
class NoisyRelease:
    """Noisy parts, and the mechanism that they were drawn under. The ledger publishes nothing else.

    `coarser` has the levels of the metric's `totals`, which that one mechanism pays for too.
    """

    metric: Metric
    mechanism: Mechanism
    keys: dict[str, list[str]]
    noisy: NoisyParts
    threshold: float | None
    coarser: tuple[NoisyRelease, ...]
    maker: InitVar[object]

    def __post_init__(self, maker: object) -> None:
        if maker is not _MADE_BY_NOISER:
            raise TypeError("only Noiser.add_noise makes a NoisyRelease")


class CarriedNoise(Protocol):
    """Noisy totals that build on the draws of the `released` earlier windows of the period."""

    released: int

    @property
    def coarser(self) -> Sequence[CarriedNoise]:
        """The same for each level of the metric's `totals`. Changes and records cover them."""

    @property
    def texts(self) -> Texts | None: ...

    @property
    def noisy(self) -> Floats: ...

    def add_window(self, totals: Totals, mechanism: Mechanism, sampler: Sampler) -> None: ...

    def record(self, snapshot: bool) -> Record:
        """The latest window's change, or the whole state. It must be committed with that window's release."""

    def apply(self, record: Record) -> None: ...


class Noiser:
    """Adds noise to one metric's totals."""

    def __init__(self, spec: Spec, name: str, sampler: Sampler) -> None:
        listed, levels = spec.listed_keys(name), spec.metrics[name].levels
        self._sampler = sampler
        self._levels = [_LevelNoiser(level, level.keys_among(listed), sampler) for level in levels]

    def add_noise(self, totals: Totals, mechanism: Mechanism, carried: CarriedNoise | None = None) -> NoisyRelease:
        current = mechanism
        if carried is not None:
            current = mechanism.at_step(carried.released)
            carried.add_window(totals, mechanism, self._sampler)
        carried_by_level = [None] * len(self._levels) if carried is None else [carried, *carried.coarser]
        finest, *coarser = (
            (level.metric, mechanism, *level.draw(its_totals, current, its_carried))
            for level, its_totals, its_carried in zip(self._levels, totals.levels, carried_by_level, strict=True)
        )
        return NoisyRelease(
            *finest, tuple(NoisyRelease(*each, (), _MADE_BY_NOISER) for each in coarser), _MADE_BY_NOISER
        )


class _LevelNoiser:
    """Each level gets draws of its own, and a threshold of its own if it discovers keys."""

    def __init__(self, metric: Metric, listed: Sequence[str], sampler: Sampler) -> None:
        self.metric = metric
        self._parts = parts_of(metric)
        self._sampler = sampler
        self._listed = {} if metric.discover else self._columns(listed)

    def draw(
        self, totals: Totals, mechanism: Mechanism, carried: CarriedNoise | None
    ) -> tuple[dict[str, list[str]], NoisyParts, float | None]:
        """The keys that are shown, their noisy parts, and the threshold that they passed."""
        texts = totals.texts if carried is None else carried.texts

        def noisy(part: Part, rows: NDArray[np.int64] | slice) -> NDArray[Any]:
            """It is called once for each part."""
            if carried is None:
                return self._fresh_noise(totals.sums[rows], part, mechanism)
            return carried.noisy[rows, part.columns]

        shown: NDArray[np.int64] | slice = slice(None)
        keys, drawn, stated_threshold = self._listed, {}, None
        if texts is not None:
            gate = Gate.of(self.metric, self._parts)
            threshold = mechanism.threshold(gate.part.sensitivity, gate.most_per_key, gate.cap)
            # The draw that decides is the draw that is published: a second one would cost again.
            gated = noisy(gate.part, shown)
            shown, names = self._largest_that_fit(texts, np.flatnonzero(gated[:, 0] >= threshold), gated[:, 0])
            keys, drawn, stated_threshold = self._columns(names), {gate.part: gated[shown]}, threshold / STEP
        steps = {
            part: (drawn[part] if part in drawn else noisy(part, shown)).astype(np.float64)
            for part in self._parts.values()
        }
        return keys, in_units(self.metric, mechanism, steps), stated_threshold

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
        levels = len(self.metric.finest.levels)
        room = np.cumsum(np.diff(candidates.offsets)[by_text[by_size]]) <= MAX_SHOWN_KEY_BYTES // levels
        kept = by_text[np.sort(by_size[room][: MAX_VALUES // levels // total_width(self._parts)])]
        return passed[kept], [names[i] for i in kept.tolist()]

    def _columns(self, keys: Sequence[str]) -> dict[str, list[str]]:
        if len(self.metric.by) == 1:
            return {self.metric.by[0]: list(keys)}
        rows = [key.split(KEY_SEPARATOR) for key in keys]
        return {field: [row[i] for row in rows] for i, field in enumerate(self.metric.by)}
