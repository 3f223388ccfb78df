"""A cumulative metric's noisy running totals, for every key that has had an event, shown or not."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.parts import TOTAL_LIMIT, Part
from stream_dp.privacy.bounding.texts import TextIndex, Texts, grown
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending import running_kernel as running
from stream_dp.privacy.spending.factorisation import Factorisation
from stream_dp.privacy.spending.prepaid import RunningMechanism

# Keys to append, with their buffers; then, unless it only restores, one window's increments and noise.
Record = dict[str, NDArray[Any]]

_BUFFERS = ("whole", "rest", "heard")
_DRAWS_AT_ONCE = 2**22


class RunningTotals:
    """Buffers have a row for each key and part."""

    def __init__(self, parts: dict[str, Part], discover: bool, factorisation: Factorisation) -> None:
        self._parts = list(parts.values())
        self._index = TextIndex() if discover else None
        self._factors = frozen(np.array(factorisation.shifts)), frozen(np.array(factorisation.weights))
        # Clamping a window's sums brings neighbours no further apart, and keeps the period's within 64 bits.
        self._largest = TOTAL_LIMIT // 2 // factorisation.windows
        self._buffers = self._blank(0)
        self._rows = 0

    def _blank(self, rows: int) -> Record:
        count = len(self._factors[0])
        return {
            "whole": np.zeros((rows, count), np.int64),
            "rest": np.zeros((rows, count)),
            "heard": np.zeros((rows, count + 1)),
        }

    @property
    def texts(self) -> Texts | None:
        return self._index.texts if self._index else None

    @property
    def noisy(self) -> NDArray[np.float64]:
        """In steps, with a row a key and a column a part."""
        return self._buffers["heard"][: self._rows, -1].reshape(-1, len(self._parts))

    def snapshot(self) -> Record:
        """One record that stands for all so far. It holds views, which the next window changes."""
        return {name: self._buffers[name][: self._rows] for name in _BUFFERS} | _fields(self.texts)

    def add_window(self, totals: Totals, mechanism: RunningMechanism, sampler: Sampler) -> Record:
        """Draw the window's noise and apply it. The record must be stored with the release."""
        keys, width = self._rows // len(self._parts), len(self._parts)
        if self._index is None or totals.texts is None:
            positions, new, texts = np.arange(len(totals.sums)), len(totals.sums) - keys, None
        else:
            positions = self._index.find(totals.texts).astype(np.int64)
            unknown = np.flatnonzero(positions < 0)
            positions[unknown], new, texts = keys + np.arange(len(unknown)), len(unknown), totals.texts.take(unknown)

        def draw(size: int) -> NDArray[np.int64]:
            columns = [sampler.draw("gaussian", mechanism.scale(part.sensitivity), size) for part in self._parts]
            return np.clip(np.column_stack(columns), -TOTAL_LIMIT, TOTAL_LIMIT).reshape(-1)

        # A new key gets the noise that it would have had since the first window, or its age would show.
        record, stride = self._blank(new * width), max(_DRAWS_AT_ONCE // max(new, 1), 1)
        for first in range(0, mechanism.step if new else 0, stride):
            windows = min(stride, mechanism.step - first)
            running.hear_noise(record["heard"], frozen(draw(windows * new).reshape(windows, -1)), *self._factors)

        noise = draw(keys + new)
        record |= _fields(texts) | {
            "positions": positions,
            "sums": np.clip(totals.sums, -self._largest, self._largest),
            "noise": noise.astype(np.int32) if np.abs(noise).max(initial=0) < 2**31 else noise,
        }
        self.apply(record)
        return record

    def apply(self, record: Record) -> None:
        rows = self._rows + len(record["heard"])
        for name in _BUFFERS:
            self._buffers[name] = grown(self._buffers[name], self._rows, rows)
            self._buffers[name][self._rows : rows] = record[name]
        self._rows = rows
        if self._index is not None:
            self._index.add(Texts(record["offsets"], record["data"], record["hashes"]))
        if "noise" in record:
            increments = np.zeros((rows // len(self._parts), len(self._parts)), np.int64)
            increments[record["positions"]] = record["sums"]
            assert len(record["noise"]) == rows
            columns = frozen(increments.reshape(-1)), frozen(record["noise"].astype(np.int64))
            whole, rest, heard = (self._buffers[name] for name in _BUFFERS)
            running.advance(whole, rest, heard, *columns, *self._factors)


def _fields(texts: Texts | None) -> Record:
    return {} if texts is None else dict(vars(texts))
