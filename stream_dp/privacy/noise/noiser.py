"""The one place where exact totals become something that may be published."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.analysis.plan import MAX_VALUES
from stream_dp.analysis.release_fields import write_content
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, TOTAL_LIMIT, Gate, Part, parts_of, total_width
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.draft import Draft
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending import pricing
from stream_dp.privacy.spending.prepaid import RunningMechanism
from stream_dp.privacy.spending.running_noise import RunningTotals
from stream_dp.spec.model import KEY_SEPARATOR, Spec

# The most bytes of discovered keys in one release.
MAX_KEY_BYTES = 32 * 2**20

Rows = NDArray[np.int64] | slice


class Noiser:
    """Adds noise to one metric's totals."""

    def __init__(self, spec: Spec, name: str, sampler: Sampler) -> None:
        self._metric = spec.metrics[name]
        self._parts = parts_of(self._metric)
        self._sampler = sampler
        self._listed = {} if self._metric.discover else self._columns(spec.listed_keys(name))

    def draft(self, totals: Totals, mechanism: Mechanism) -> Draft:
        return self._draft(
            totals.texts, mechanism, lambda part, rows: self._add_noise(totals.sums[rows], part, mechanism)
        )

    def draft_running(self, running: RunningTotals, mechanism: RunningMechanism) -> Draft:
        """Running totals hold their noise already, under this mechanism."""
        noisy = running.noisy
        return self._draft(running.texts, mechanism, lambda part, rows: noisy[rows, part.columns])

    def _draft(self, texts: Texts | None, mechanism: Mechanism, noisy: Callable[[Part, Rows], NDArray[Any]]) -> Draft:
        """`noisy` gives a part's noisy steps for some keys. It is asked once for each part."""
        shown: Rows = slice(None)
        keys, drawn, extra = self._listed, {}, dict[str, Any]()
        if texts is not None:
            gate = Gate.of(self._metric, self._parts)
            threshold = mechanism.threshold(gate.part.sensitivity, gate.most_per_key, gate.cap)
            # The draw that decides is the draw that is published: a second one would cost again.
            gated = noisy(gate.part, shown)
            shown, names = self._largest_that_fit(texts, np.flatnonzero(gated[:, 0] >= threshold), gated[:, 0])
            keys, drawn = self._columns(names), {gate.part: gated[shown]}
            extra["threshold"] = threshold / STEP
        steps = {
            part: (drawn[part] if part in drawn else noisy(part, shown)).astype(np.float64)
            for part in self._parts.values()
        }
        extra |= {name: value for name in ("dimensions", "cumulative") if (value := getattr(self._metric, name))}
        content = write_content(self._metric.stats, pricing.in_units(self._metric, mechanism, steps))
        return Draft.published(mechanism, {"keys": keys, **content, **extra})

    def _add_noise(self, sums: NDArray[np.int64], part: Part, mechanism: Mechanism) -> NDArray[np.int64]:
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
        room = np.cumsum(np.diff(candidates.offsets)[by_text[by_size]]) <= MAX_KEY_BYTES
        kept = by_text[np.sort(by_size[room][: MAX_VALUES // total_width(self._parts)])]
        return passed[kept], [names[i] for i in kept.tolist()]

    def _columns(self, keys: tuple[str, ...] | list[str]) -> dict[str, list[str]]:
        if len(self._metric.by) == 1:
            return {self._metric.by[0]: list(keys)}
        rows = [key.split(KEY_SEPARATOR) for key in keys]
        return {field: [row[i] for row in rows] for i, field in enumerate(self._metric.by)}
