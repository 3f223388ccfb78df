"""What a metric carries through a period, as a step for each release. A step commits with its release.

A step has records of each kind: what users were debited, and for running totals the window's noise. Its records are
staged first, under a token of their own. The script that publishes the release then adds the step and moves the head,
so a crash leaves both or neither. A step may hold a snapshot of a kind, and then the earlier records of that kind are
deleted. With a storage, each record is a file, and its pointer is what is staged.
"""

from __future__ import annotations

import builtins
import logging
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgpack
import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_dp.errors import LeaseError
from stream_dp.privacy.noise.noiser import Record
from stream_dp.store.keys import CHUNK_BYTES, StreamKeys
from stream_dp.store.ledger.journal_files import field_of, write_record
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.storage.files import DamagedFileError, Pointer

log = logging.getLogger(__name__)

# The kinds of record, by their stored names.
DEBITS, NOISE = "debits", "totals"

# What a step costs Redis beside its records.
_STEP_BYTES = 256
# Rewrite a kind of record as one snapshot once its increments are this many times the snapshot's size, and past
# the least size that is worth the trouble.
_SNAPSHOT_RATIO = 3
_LEAST_BYTES = 2**16


class JournalLostError(Exception):
    """Part of the journal is gone, so what users have left is unknown."""


@dataclass(frozen=True)
class JournalStep:
    """Moves a journal's head from `was` to `head`, and adds step `number`. The last step has no new head."""

    was: bytes = b""
    head: bytes = b""
    number: int = 0
    entry: bytes = b""


class Head(msgspec.Struct, frozen=True):
    """`through` is one past the latest window.

    For each kind of record: the step of its latest snapshot, its bytes since, and what a new snapshot would take.
    With automatic bounds, `steering` is one small record of the public counters and what is known of users.
    """

    token: str = ""
    steps: int = 0
    through: int = 0
    first: dict[str, int] = {}
    bytes: dict[str, int] = {}
    whole_bytes: dict[str, int] = {}
    steering: builtins.bytes = b""

    def due_for_snapshot(self) -> set[str]:
        sizes = self.whole_bytes.items()
        return {kind for kind, size in sizes if self.bytes[kind] > max(_SNAPSHOT_RATIO * size, _LEAST_BYTES)}


class _Step(msgspec.Struct):
    """For each record of each kind, `chunks` has the number of its chunks in Redis, or the name of its file."""

    token: str
    chunks: dict[str, list[int | str]]

    def fields(self, kind: str) -> Iterator[list[str]]:
        for record, count in enumerate(self.chunks[kind]):
            if isinstance(count, str):
                yield [field_of(count)]
            else:
                yield [f"{self.token}:{kind}:{record}:{chunk}" for chunk in range(count)]


def _pack(record: Record) -> bytes:
    arrays = {
        name: [array.dtype.str, array.shape, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
        for name, array in record.items()
    }
    packed: bytes = msgpack.packb(arrays)
    return packed


def _unpack(data: bytes) -> dict[str, NDArray[Any]]:
    return {
        name: np.frombuffer(raw, dtype).reshape(shape) for name, (dtype, shape, raw) in msgpack.unpackb(data).items()
    }


class JournalReader:
    """The journal as it stood when this was made. Its format is the ledger's."""

    def __init__(self, ledger: Ledger, stream: str, metric: str, period: int) -> None:
        self._ledger = ledger
        self._stream, self._metric, self._period = stream, metric, period
        self._keys = [StreamKeys(stream).stream, StreamKeys(stream).journal(metric, period)]
        [stored] = self._get(["head"])
        self._stored = stored or b""
        self.head = msgspec.json.decode(stored, type=Head) if stored else Head()

    def _get(self, fields: Sequence[str]) -> list[bytes | None]:
        with self._ledger.server.commands() as client:
            return [client.hget(self._keys[1], field) for field in fields]

    def _require(self, fields: Sequence[str]) -> list[bytes]:
        found = [value for value in self._get(fields) if value is not None]
        if len(found) < len(fields):
            raise JournalLostError
        return found

    def _steps(self, kind: str) -> list[_Step]:
        fields = [f"step:{step}" for step in range(self.head.first.get(kind, 0), self.head.steps)]
        return [msgspec.json.decode(text, type=_Step) for text in self._require(fields)]

    def steering(self) -> Record | None:
        return _unpack(zlib.decompress(self.head.steering)) if self.head.steering else None

    def records(self, kind: str) -> Iterator[dict[str, NDArray[Any]]]:
        for step in self._steps(kind):
            for form, fields in zip(step.chunks[kind], step.fields(kind), strict=True):
                data = b"".join(self._require(fields))
                yield _unpack(self._read_file(Pointer.decode(data)) if isinstance(form, str) else data)

    def _read_file(self, pointer: Pointer) -> bytes:
        try:
            return self._ledger.require_storage().journals(self._stream).read(pointer)
        except DamagedFileError as error:
            log.warning("%s: %s", self._stream, error)
            raise JournalLostError from None


class Journal(JournalReader):
    """The journal of the holder of the stream's lease, who may also change it."""

    def __init__(self, ledger: Ledger, registration: Registration, epoch: int, metric: str, period: int) -> None:
        super().__init__(ledger, registration.name, metric, period)
        self._epoch = epoch
        self._fence = [epoch, registration.fingerprint, self._stored]

    def _stage_record(self, name: str, data: bytes) -> int | str:
        # Whatever its size: a fault of the storage must not withhold or delay a window only if it had many users.
        if storage := self._ledger.storage():
            pointer = write_record(self._ledger, storage, self._stream, self._epoch, self._metric, self._period, data)
            self._change("stage", field_of(pointer.name), pointer.encode())
            return pointer.name
        starts = range(0, len(data), CHUNK_BYTES)
        for chunk, start in enumerate(starts):
            self._change("stage", f"{name}:{chunk}", memoryview(data)[start : start + CHUNK_BYTES])
        return len(starts)

    def _change(self, *args: Any) -> None:
        if self._ledger.script("journal", self._keys, [*self._fence, *args])[0] == "stale":
            raise LeaseError("a release was committed that this term did not expect")

    def stage(
        self,
        token: str,
        window: int,
        records: Mapping[str, Sequence[Record]],
        snapshots: Collection[str],
        snapshot_bytes: Mapping[str, int],
        steering: Record | None = None,
    ) -> JournalStep:
        """Store the next step's records, without effect so far. The kinds in `snapshots` replace their past."""
        head = self.head
        step, first, sizes = _Step(token, {}), dict(head.first), dict(head.bytes)
        for kind, each in records.items():
            if kind in snapshots or kind not in first:
                first[kind], sizes[kind] = head.steps, 0
            step.chunks[kind] = []
            for number, data in enumerate(map(_pack, each)):
                step.chunks[kind].append(self._stage_record(f"{token}:{kind}:{number}", data))
                sizes[kind] += len(data) + _STEP_BYTES
        packed = b"" if steering is None else zlib.compress(_pack(steering))
        moved = Head(token, head.steps + 1, window + 1, first, sizes, dict(snapshot_bytes), packed)
        return JournalStep(self._stored, msgspec.json.encode(moved), head.steps, msgspec.json.encode(step))

    def last_step(self) -> JournalStep:
        """A period's last window stores nothing, but its release is still valid only on this head."""
        return JournalStep(self._stored, b"", self.head.steps, b"end")

    def sweep(self) -> None:
        """Delete records that were replaced, or staged and never committed. Their files follow at the next upkeep."""
        used = {"head", *(f"step:{n}" for n in range(min(self.head.first.values(), default=0), self.head.steps))}
        for kind in self.head.first:
            used.update(field for step in self._steps(kind) for fields in step.fields(kind) for field in fields)
        with self._ledger.server.commands() as client:
            unused = [field for field in client.hkeys(self._keys[1]) if field.decode() not in used]
        for start in range(0, len(unused), 64):
            self._change("delete", len(unused[start : start + 64]), *unused[start : start + 64])


def stored_journals(ledger: Ledger, keys: StreamKeys) -> set[tuple[str, int]]:
    """The (metric, period) of each of a stream's journals, also of those that never got a committed step."""
    with ledger.server.commands() as client:
        names = [key.decode().split(":") for key in client.scan_iter(f"{keys.stream}:journal:*", 10_000)]
    return {(metric, int(period)) for *_, metric, period in names}
