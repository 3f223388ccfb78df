"""A cumulative metric's noisy running totals, for every key that has had an event, shown or not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import TOTAL_LIMIT, Kind, Part
from stream_dp.privacy.bounding.texts import TextIndex, Texts, grown
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending import running_kernel
from stream_dp.privacy.spending.factorisation import Factorisation

# The encoder has two buffers, of whole steps and of the rest, and the decoder has one. Records store these names.
_DECODER = "heard"
_BUFFERS = ("whole", "rest", _DECODER)
_DRAWS_AT_ONCE = 2**22


class RunningNoise:
    """Buffers have a row for each key and part.

    A record holds new keys with their buffers. Unless it is a snapshot, it also holds one window's sums and noise.
    The fields of each `coarser` level have that level's number in front.
    """

    def __init__(
        self,
        parts: dict[Kind, Part],
        discover: bool,
        factorisation: Factorisation,
        coarser: Sequence[RunningNoise] = (),
    ) -> None:
        self.released = 0
        self.coarser = coarser
        self._parts = list(parts.values())
        self._index = TextIndex() if discover else None
        self._factors = frozen(np.array(factorisation.shifts)), frozen(np.array(factorisation.weights))
        # Clamping a window's sums brings neighbours no further apart, and keeps the period's within 64 bits.
        self._largest = TOTAL_LIMIT // 2 // factorisation.windows
        self._buffers = self._blank(0)
        self._rows = 0
        self._changes: list[Record] = []

    def _blank(self, rows: int) -> dict[str, NDArray[Any]]:
        count = len(self._factors[0])
        return {
            "whole": np.zeros((rows, count), np.int64),
            "rest": np.zeros((rows, count)),
            _DECODER: np.zeros((rows, count + 1)),
        }

    @property
    def texts(self) -> Texts | None:
        return self._index.texts if self._index else None

    @property
    def noisy(self) -> NDArray[np.float64]:
        """In steps, with a row a key and a column a part."""
        return self._buffers[_DECODER][: self._rows, -1].reshape(-1, len(self._parts))

    @property
    def snapshot_bytes(self) -> int:
        return sum(array.nbytes for level in (self, *self.coarser) for array in level._whole().values())

    def _whole(self) -> Record:
        return {name: self._buffers[name][: self._rows] for name in _BUFFERS} | _fields(self.texts)

    def take_records(self, snapshot: bool) -> list[Record]:
        records = [dict(each) for each in ([self._whole()] if snapshot else self._changes)]
        for number, level in enumerate(self.coarser, 1):
            for record, own in zip(records, level.take_records(snapshot), strict=True):
                record |= {f"{number}.{name}": array for name, array in own.items()}
        self._changes = []
        return list(records)

    def add_window(self, totals: Totals, mechanism: Mechanism, sampler: Sampler) -> None:
        for level, its_totals in zip(self.coarser, totals.coarser, strict=True):
            level.add_window(its_totals, mechanism, sampler)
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
        for first in range(0, self.released if new else 0, stride):
            windows = min(stride, self.released - first)
            running_kernel.decode_noise(
                record[_DECODER], frozen(draw(windows * new).reshape(windows, -1)), *self._factors
            )

        noise = draw(keys + new)
        record |= _fields(texts) | {
            "positions": positions,
            "sums": np.clip(totals.sums, -self._largest, self._largest),
            "noise": noise.astype(np.int32) if np.abs(noise).max(initial=0) < 2**31 else noise,
        }
        self._apply_own(record)
        self._changes.append(record)
        self.released += 1

    def apply(self, record: Record) -> None:
        self._apply_own(record)
        for number, level in enumerate(self.coarser, 1):
            prefix = f"{number}."
            level.apply({name.removeprefix(prefix): array for name, array in record.items() if name.startswith(prefix)})

    def _apply_own(self, record: Record) -> None:
        rows = self._rows + len(record[_DECODER])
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
            whole, rest, decoder = (self._buffers[name] for name in _BUFFERS)
            running_kernel.advance(whole, rest, decoder, *columns, *self._factors)


def _fields(texts: Texts | None) -> dict[str, NDArray[Any]]:
    return {} if texts is None else dict(vars(texts))
