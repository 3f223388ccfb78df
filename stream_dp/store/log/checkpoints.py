"""A partition's checkpoint: in the ledger's Redis, or in a file that Redis points to.

Each has the next generation, and replaces the one before whole or not at all.
"""

from __future__ import annotations

import contextlib
import secrets

from stream_dp.errors import UnavailableError
from stream_dp.store.keys import CHUNK_BYTES
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.log.envelope import Checkpoint, pack_checkpoint, unpack_checkpoint
from stream_dp.store.storage.files import DamagedFileError, Directory, Pointer, Storage

# A smaller checkpoint, such as an idle partition's, stays in Redis, where it costs less than a file would.
LEAST_FILE_BYTES = 4096


class CheckpointStore:
    def __init__(self, ledger: Ledger, registration: Registration, partition: int, epoch: int) -> None:
        self._ledger = ledger
        self._registration = registration
        self._partition = partition
        self._key = registration.keys.checkpoint(partition)
        self._epoch = epoch
        self._generation = 0

    def load(self) -> Checkpoint:
        while True:
            fields = self._fields()
            generation = int(fields.get(b"generation", 0))
            if not fields:
                self._generation = generation
                return Checkpoint({}, {}, {})
            data = b"".join(fields.pop(b"%d" % i) for i in range(int(fields[b"chunks"])))
            pointer = Pointer.decode(data) if fields.get(b"form") == b"file" else None
            try:
                data = self._directory(self._ledger.require_storage()).read(pointer) if pointer else data
            except DamagedFileError:
                # The partition's earlier owner may have replaced the file just now.
                if int(self._fields().get(b"generation", 0)) == generation:
                    raise
                continue
            # Only now: after a failed load the caller still holds older state, which must not replace this.
            checkpoint, self._generation = unpack_checkpoint(data), generation
            self._sweep(pointer)
            return checkpoint

    def _fields(self) -> dict[bytes, bytes]:
        self._ledger.read([])
        with self._ledger.server.commands() as client:
            fields: dict[bytes, bytes] = client.hgetall(self._key)
        return fields

    def _directory(self, storage: Storage) -> Directory:
        return storage.checkpoints(self._registration.name, self._partition)

    def save(self, checkpoint: Checkpoint) -> bool:
        """False if the stored checkpoint is not the one last loaded or saved here. Load it, and go on."""
        data, pointer = pack_checkpoint(checkpoint), None
        if len(data) >= LEAST_FILE_BYTES and (storage := self._ledger.storage()):
            pointer = self._directory(storage).write(str(self._generation + 1), ".msgpack", data)
            data = memoryview(pointer.encode())
        starts = range(0, len(data), CHUNK_BYTES)
        keys = [self._registration.keys.stream, self._key, f"{self._key}:staged:{secrets.token_hex(8)}"]
        fence = [self._epoch, self._registration.fingerprint, self._generation]
        for index, start in enumerate(starts):
            args = [*fence, index, len(starts), data[start : start + CHUNK_BYTES], "file" if pointer else "chunks"]
            if self._ledger.script("checkpoint", keys, args)[0] == "stale":
                return False
        self._generation += 1
        self._sweep(pointer)
        return True

    def _sweep(self, current: Pointer | None) -> None:
        """Delete the other files up to this generation: none of them can be stored any more.

        A file of a later generation may be another owner's, about to be stored. What a fault leaves goes next time.
        """
        with contextlib.suppress(UnavailableError):
            if (storage := self._ledger.storage()) is None:
                return
            directory = self._directory(storage)
            for name in directory.names():
                generation = name.partition(".")[0]
                if (
                    generation.isdecimal()
                    and int(generation) <= self._generation
                    and not (current and name == current.name)
                ):
                    directory.delete(name)
