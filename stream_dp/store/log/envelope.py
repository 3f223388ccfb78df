"""The msgpack forms of log entries and checkpoints. Columns are raw little-endian bytes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from stream_dp.errors import LedgerError
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.window_state import Snapshot
from stream_dp.spec.revisions import metric_of
from stream_dp.store.keys import FORMAT, is_readable
from stream_dp.store.log.tables import pack_table, pack_texts, raw, unpack_table, unpack_texts
from stream_dp.store.log.weight import Weight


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
    return None if texts is None else pack_texts(texts)


def _unpack_texts(packed: list[bytes] | None) -> Texts | None:
    return None if packed is None else unpack_texts(packed)


def _unpack_batch(fields: Mapping[str, Any]) -> Batch:
    """Format 1 logged a batch for each metric."""
    user, window = np.frombuffer(fields["user"], "<u8"), fields["window"]
    return Batch(
        user,
        np.full(len(user), window, np.int64) if isinstance(window, int) else np.frombuffer(window, "<i8"),
        np.frombuffer(fields["key"], "<i4"),
        np.frombuffer(fields["value"], "<f8").reshape(len(user), -1),
        _unpack_texts(fields["texts"]),
    )


def pack_events(
    tables: Iterable[EventTable], partitions: int, bytes_a_key: Mapping[str, int] | None = None
) -> tuple[dict[int, bytes], dict[str, int], int]:
    """An entry for each partition that has events, each metric's earliest window, and the events' `Weight`.

    Only one table is held at a time.
    """
    weight = Weight(bytes_a_key or {})
    packed: defaultdict[int, list[bytes]] = defaultdict(list)
    earliest: dict[str, int] = {}
    for table in tables:
        for label, window in table.earliest().items():
            earliest[metric_of(label)] = min(window, earliest.get(metric_of(label), window))
        for partition, part in table.by_partition(partitions):
            packed[partition].append(pack_table(part))
            weight.add_part(part)
        weight.add_table(table)
    return {partition: _pack(tables=parts) for partition, parts in packed.items()}, earliest, weight.total


def pack_seal(seal: Seal) -> bytes:
    return _pack(seal=[seal.metric, seal.first_open])


def unpack_entry(data: bytes) -> Seal | Iterator[EventTable]:
    fields = _unpack(data)
    if "seal" in fields:
        return Seal(*fields["seal"])
    if "events" in fields:
        return (EventTable.of(metric, _unpack_batch(batch)) for metric, batch in fields["events"].items())
    return map(unpack_table, fields["tables"])


def pack_checkpoint(checkpoint: Checkpoint) -> memoryview:
    """In the packer's own buffer, so that a large state is copied once only."""
    windows = [
        [metric, window, state.cells.shape[1], raw(state.cells, "<i8"), _pack_texts(state.texts)]
        for (metric, window), state in checkpoint.windows.items()
    ]
    packer = msgpack.Packer(autoreset=False)
    packer.pack({"format": FORMAT, "offsets": checkpoint.offsets, "seals": checkpoint.seals, "windows": windows})
    packed: memoryview = packer.getbuffer()
    return packed


def unpack_checkpoint(data: bytes) -> Checkpoint:
    fields = _unpack(data)
    windows = {
        (metric, window): Snapshot(np.frombuffer(cells, "<i8").reshape(-1, width), _unpack_texts(texts))
        for metric, window, width, cells, texts in fields["windows"]
    }
    return Checkpoint(fields["offsets"], fields["seals"], windows)
