"""Writes and reads a journal's records. Shards do so themselves, so that only pointers reach the coordinator."""

from __future__ import annotations

import logging
import math
import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgpack
import msgspec
import numpy as np

from stream_dp.errors import LeaseError
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending.state import StateFileError, StateLostError
from stream_dp.store.keys import CHUNK_BYTES, StreamKeys
from stream_dp.store.ledger.journal_files import field_of, write_record
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.storage.files import DamagedFileError, Pointer

log = logging.getLogger(__name__)


class Partitions(NamedTuple):
    """The users whose hash, divided by `total`, leaves one of `own`."""

    total: int
    own: tuple[int, ...]

    def may_overlap(self, other: Partitions) -> bool:
        """A hash can leave two given remainders only if they agree modulo the totals' common divisor."""
        common = math.gcd(self.total, other.total)
        return not {each % common for each in self.own}.isdisjoint(each % common for each in other.own)


EVERYONE = Partitions(1, (0,))


class RecordPointer(msgspec.Struct, omit_defaults=True):
    """The journal's `fields` that hold a record's chunks, or the one that holds the pointer to its file."""

    fields: list[str]
    is_file: bool = False
    size: int = 0
    users: Partitions = EVERYONE


def pack(record: Record) -> bytes:
    arrays = {
        name: [array.dtype.str, array.shape, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
        for name, array in record.items()
    }
    packed: bytes = msgpack.packb(arrays)
    return packed


def unpack(data: bytes) -> Record:
    return {
        name: np.frombuffer(raw, dtype).reshape(shape) for name, (dtype, shape, raw) in msgpack.unpackb(data).items()
    }


@dataclass(frozen=True)
class Records:
    """Those of one journal. Writes are refused unless the lease is in this `term`, and the journal has this `head`."""

    ledger: Ledger
    stream: str
    metric: str
    period: int
    term: tuple[int, str]
    head: bytes

    @property
    def _key(self) -> str:
        return StreamKeys(self.stream).journal(self.metric, self.period)

    def fields(self, names: Sequence[str]) -> list[bytes]:
        with self.ledger.server.commands() as client:
            found = [client.hget(self._key, name) for name in names]
        if None in found:
            raise StateLostError
        return found

    def read(self, pointers: Sequence[RecordPointer], users: Partitions = EVERYONE) -> Iterator[Record]:
        """The records that may be about these users, one at a time."""
        for pointer in pointers:
            if pointer.users.may_overlap(users):
                data = b"".join(self.fields(pointer.fields))
                yield unpack(self._read_file(Pointer.decode(data)) if pointer.is_file else data)

    def _read_file(self, pointer: Pointer) -> bytes:
        try:
            return self.ledger.require_storage().journals(self.stream).read(pointer)
        except DamagedFileError as error:
            log.warning("%s: %s", self.stream, error)
            raise StateFileError from None

    def stage(self, record: Record, users: Partitions = EVERYONE) -> RecordPointer:
        """Store a record. It has no effect until a committed step points to it."""
        data = pack(record)
        # Whatever its size: a fault of the storage must not withhold or delay a window only if it had many users.
        if storage := self.ledger.storage():
            file = write_record(self.ledger, storage, self.stream, self.term[0], self.metric, self.period, data)
            chunks: dict[str, Any] = {field_of(file.name): file.encode()}
        else:
            name, view = secrets.token_hex(8), memoryview(data)
            chunks = {f"{name}:{at}": view[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)}
        for field, chunk in chunks.items():
            self._change("stage", field, chunk)
        return RecordPointer(list(chunks), storage is not None, len(data), users)

    def delete_all_but(self, used: Collection[str]) -> None:
        with self.ledger.server.commands() as client:
            unused = [field for field in client.hkeys(self._key) if field.decode() not in used]
        for start in range(0, len(unused), 64):
            self._change("delete", len(unused[start : start + 64]), *unused[start : start + 64])

    def _change(self, *args: Any) -> None:
        keys = [StreamKeys(self.stream).stream, self._key]
        if self.ledger.script("journal", keys, [*self.term, self.head, *args])[0] == "stale":
            raise LeaseError("a release was committed that this term did not expect")
