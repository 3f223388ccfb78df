"""How large Arrow data becomes once expanded, found before it is.

pyarrow cannot be given a memory limit, and does not show the sizes that a message declares. They are read
here from the flatbuffers of Arrow's `Message.fbs` and `File.fbs`.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.fields import sizes

FILE_START = b"ARROW1"

_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
# Charged for each message, so that a flood of empty ones is refused too.
_MESSAGE_COST = 256


@dataclass(frozen=True)
class _Table:
    data: bytes
    at: int = 0

    def number(self, code: str, at: int) -> int:
        return int(struct.unpack_from(code, self.data, at)[0])

    def slot(self, index: int) -> int | None:
        slots = self.at - self.number("<i", self.at)
        is_listed = 4 + 2 * index < self.number("<H", slots)
        offset = self.number("<H", slots + 4 + 2 * index) if is_listed else 0
        return self.at + offset if offset else None

    def follow(self, at: int | None) -> _Table:
        if at is None:
            raise struct.error
        return _Table(self.data, at + self.number("<I", at))

    def structs(self, index: int, code: str) -> Iterator[tuple[int, ...]]:
        if (slot := self.slot(index)) is not None:
            start = self.follow(slot).at + 4
            size = self.number("<I", start - 4) * struct.calcsize(code)
            yield from struct.iter_unpack(code, self.data[start : start + size])


def check_messages(data: bytes, allowance: BodyAllowance) -> None:
    """Refuse an IPC file or stream whose buffers decompress to more than the allowance."""
    try:
        for message in _messages(data):
            allowance.spend("pages", max(_MESSAGE_COST, _declared_size(message)))
    except (struct.error, OverflowError):
        raise pa.ArrowInvalid("a message cannot be read") from None


def _messages(data: bytes) -> Iterator[pa.ipc.Message]:
    buffer = pa.py_buffer(data)
    if not data.startswith(FILE_START):
        yield from pa.ipc.MessageReader.open_stream(buffer)
        return
    (size,) = struct.unpack("<I", data[-10:-6])
    footer = _Table(data[-10 - size : -10]).follow(0)
    for index in (2, 3):
        for offset, _, _ in footer.structs(index, "<Qi4xq"):
            yield pa.ipc.read_message(buffer[min(offset, len(data)) :])


def _declared_size(message: pa.ipc.Message) -> int:
    metadata = message.metadata.to_pybytes()
    if b"ARROW:experimental_compression" in metadata:
        raise pa.ArrowInvalid("its compression is from before Arrow 1.0")
    root = _Table(metadata).follow(0)
    slot = root.slot(1)
    kind = 0 if slot is None else metadata[slot]
    if kind not in (_DICTIONARY_BATCH, _RECORD_BATCH):
        return 0
    batch = root.follow(root.slot(2))
    if kind == _DICTIONARY_BATCH:
        batch = batch.follow(batch.slot(1))
    size = 0
    for offset, length in batch.structs(2, "<QQ"):
        is_compressed = length and batch.slot(3) is not None
        size += max(length, struct.unpack_from("<q", message.body or b"", offset)[0]) if is_compressed else length
    # A null or a repeated value takes no room in a buffer, and some once it is read.
    return max(size, sum(length for length, _ in batch.structs(1, "<QQ")))


def _without_ascii_text(cells: pa.Array) -> pa.Array:
    """Texts as plain bytes, if all are ASCII. Arrow would otherwise check the UTF-8 of one text at a time."""
    if cells.type != pa.string() or cells.offset:
        return cells
    is_ascii = np.frombuffer(cells.buffers()[2] or b"", np.uint8).max(initial=0) < 0x80
    return cells.view(pa.binary()) if is_ascii else cells


def within(batches: Iterable[pa.RecordBatch], allowance: BodyAllowance | None) -> Iterator[pa.RecordBatch]:
    """Batches that are sound, and that fit the allowance with each shared value written out."""
    for batch in batches:
        # Arrow's kernels trust offsets and indices, and its readers do not check them.
        batch.validate()
        for cells in batch.columns:
            _without_ascii_text(cells).validate(full=True)
        if allowance:
            allowance.spend("cells", int(sum(sizes.by_row(cells).sum() for cells in batch.columns)))
        yield batch
