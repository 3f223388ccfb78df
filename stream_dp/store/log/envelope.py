"""The msgpack forms of log entries and checkpoints. Columns are raw little-endian bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from stream_dp.errors import LedgerError
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.window_state import Snapshot
from stream_dp.store.keys import FORMAT, is_readable


@dataclass(frozen=True)
class Seal:
    """In this log, no more events come for the metric's windows before `first_open`."""

    metric: str
    first_open: int


@dataclass(frozen=True)
class Checkpoint:
    """A partition's state after reading each log, by id, up to its offset. `seals` are those read so far."""

    offsets: dict[str, int]
    seals: dict[str, dict[str, int]]
    windows: dict[tuple[str, int], Snapshot]


def _raw(array: NDArray[Any], dtype: str) -> memoryview:
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data


def _pack(**fields: Any) -> bytes:
    packed: bytes = msgpack.packb({"format": FORMAT, **fields})
    return packed


def _unpack(data: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = msgpack.unpackb(data)
    if not is_readable(fields.get("format")):
        raise LedgerError(
            f"Redis holds events in format {fields.get('format')}, and this version reads up to {FORMAT}; "
            "upgrade stream-dp"
        )
    return fields


def _pack_texts(texts: Texts | None) -> list[memoryview] | None:
    if texts is None:
        return None
    return [_raw(texts.offsets, "<i8"), _raw(texts.data, "u1"), _raw(texts.hashes, "<u8")]


def _unpack_texts(raw: list[bytes] | None) -> Texts | None:
    if raw is None:
        return None
    return Texts(np.frombuffer(raw[0], "<i8"), np.frombuffer(raw[1], np.uint8), np.frombuffer(raw[2], "<u8"))


def _pack_batch(batch: Batch) -> dict[str, Any]:
    first = int(batch.window[0])
    return {
        "user": _raw(batch.user, "<u8"),
        "window": first if len(batch) == 1 or (batch.window == first).all() else _raw(batch.window, "<i8"),
        "key": _raw(batch.key, "<i4"),
        "value": _raw(batch.value, "<f8"),
        "texts": _pack_texts(batch.texts),
    }


def _unpack_batch(raw: Mapping[str, Any]) -> Batch:
    user, window = np.frombuffer(raw["user"], "<u8"), raw["window"]
    return Batch(
        user,
        np.full(len(user), window, np.int64) if isinstance(window, int) else np.frombuffer(window, "<i8"),
        np.frombuffer(raw["key"], "<i4"),
        np.frombuffer(raw["value"], "<f8").reshape(len(user), -1),
        _unpack_texts(raw["texts"]),
    )


def pack_events(batches: Mapping[str, Batch]) -> bytes:
    """One partition's part of a request, with a batch for each metric that has events in it."""
    return _pack(events={metric: _pack_batch(batch) for metric, batch in batches.items()})


def pack_seal(seal: Seal) -> bytes:
    return _pack(seal=[seal.metric, seal.first_open])


def unpack_entry(data: bytes) -> Seal | dict[str, Batch]:
    fields = _unpack(data)
    if "seal" in fields:
        return Seal(*fields["seal"])
    return {metric: _unpack_batch(raw) for metric, raw in fields["events"].items()}


def pack_checkpoint(checkpoint: Checkpoint) -> bytes:
    windows = [
        [metric, window, state.cells.shape[1], _raw(state.cells, "<i8"), _pack_texts(state.texts)]
        for (metric, window), state in checkpoint.windows.items()
    ]
    return _pack(offsets=checkpoint.offsets, seals=checkpoint.seals, windows=windows)


def unpack_checkpoint(data: bytes) -> Checkpoint:
    fields = _unpack(data)
    windows = {
        (metric, window): Snapshot(np.frombuffer(cells, "<i8").reshape(-1, width), _unpack_texts(texts))
        for metric, window, width, cells, texts in fields["windows"]
    }
    return Checkpoint(fields["offsets"], fields["seals"], windows)
