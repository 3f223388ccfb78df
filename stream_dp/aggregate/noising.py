"""The one place where exact totals become something that may be published."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.aggregate import pricing
from stream_dp.aggregate.content import write_content
from stream_dp.aggregate.draft import Draft
from stream_dp.aggregate.parts import STEP, TOTAL_LIMIT, Gate, Part, parts_of, total_width
from stream_dp.aggregate.plan import MAX_VALUES
from stream_dp.aggregate.totals import Totals
from stream_dp.privacy.mechanism import Mechanism
from stream_dp.privacy.sampler import Sampler
from stream_dp.spec.model import KEY_SEPARATOR, Spec

# The most bytes of discovered keys in one release.
MAX_KEY_BYTES = 32 * 2**20


class Noiser:
    """Adds noise to one metric's totals."""

    def __init__(self, spec: Spec, name: str, sampler: Sampler) -> None:
        self._metric = spec.metrics[name]
        self._parts = parts_of(self._metric)
        self._sampler = sampler
        self._listed = {} if self._metric.discover else self._columns(spec.listed_keys(name))

    def draft(self, totals: Totals, mechanism: Mechanism) -> Draft:
        sums, keys, noisy, extra = totals.sums, self._listed, {}, {}
        if totals.texts is not None:
            gate = Gate.of(self._metric, self._parts)
            threshold = mechanism.threshold(gate.part.sensitivity, gate.most_per_key, gate.cap)
            # The draw that decides is the draw that is published: a second one would cost again.
            gated = self._add_noise(sums, gate.part, mechanism)
            shown, texts = self._largest_that_fit(totals, np.flatnonzero(gated[:, 0] >= threshold), gated[:, 0])
            sums, keys, noisy = sums[shown], self._columns(texts), {gate.part: gated[shown]}
            extra["threshold"] = threshold / STEP
        steps = {
            part: (noisy[part] if part in noisy else self._add_noise(sums, part, mechanism)).astype(np.float64)
            for part in self._parts.values()
        }
        if self._metric.dimensions:
            extra["dimensions"] = self._metric.dimensions
        content = write_content(self._metric.stats, pricing.in_units(self._metric, mechanism, steps))
        return Draft.published(mechanism, {"keys": keys, **content, **extra})

    def _add_noise(self, sums: NDArray[np.int64], part: Part, mechanism: Mechanism) -> NDArray[np.int64]:
        exact = sums[:, part.columns]
        noise = self._sampler.draw(mechanism.noise, mechanism.scale(part.sensitivity), exact.size)
        # Equal to clamping the true sum, which is post-processing, but with no overflow on the way.
        noisy: NDArray[np.int64] = exact + np.clip(noise, -2 * TOTAL_LIMIT, 2 * TOTAL_LIMIT).reshape(exact.shape)
        return np.clip(noisy, -TOTAL_LIMIT, TOTAL_LIMIT)

    def _largest_that_fit(
        self, totals: Totals, passed: NDArray[np.int64], gated: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], list[str]]:
        """The keys to show, sorted by text. Choosing among them reads only what may be published."""
        assert totals.texts is not None
        texts = totals.texts.take(passed).decode()
        by_text = np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64)
        by_size = np.argsort(-gated[passed[by_text]], kind="stable")
        room = np.cumsum(np.diff(totals.texts.offsets)[passed[by_text[by_size]]]) <= MAX_KEY_BYTES
        kept = by_text[np.sort(by_size[room][: MAX_VALUES // total_width(self._parts)])]
        return passed[kept], [texts[i] for i in kept.tolist()]

    def _columns(self, keys: tuple[str, ...] | list[str]) -> dict[str, list[str]]:
        rows = [key.split(KEY_SEPARATOR) for key in keys]
        return {field: [row[i] for row in rows] for i, field in enumerate(self._metric.by)}
