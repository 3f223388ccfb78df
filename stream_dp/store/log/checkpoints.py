"""A partition's checkpoint, kept beside the ledger. Each replaces the one before, whole or not at all."""

from __future__ import annotations

import secrets

from stream_dp.store.keys import CHUNK_BYTES
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.log.envelope import Checkpoint, pack_checkpoint, unpack_checkpoint


class CheckpointStore:
    def __init__(self, ledger: Ledger, registration: Registration, partition: int, epoch: int) -> None:
        self._ledger = ledger
        self._registration = registration
        self._key = registration.keys.checkpoint(partition)
        self._epoch = epoch
        self._generation = 0

    def load(self) -> Checkpoint:
        self._ledger.read([])
        with self._ledger.server.commands() as client:
            fields = client.hgetall(self._key)
        self._generation = int(fields.get(b"generation", 0))
        if not fields:
            return Checkpoint({}, {}, {})
        return unpack_checkpoint(b"".join(fields.pop(b"%d" % i) for i in range(int(fields[b"chunks"]))))

    def save(self, checkpoint: Checkpoint) -> bool:
        """False if the stored checkpoint is not the one last loaded or saved here. Load it, and go on."""
        data = memoryview(pack_checkpoint(checkpoint))
        starts = range(0, len(data), CHUNK_BYTES)
        keys = [self._registration.keys.stream, self._key, f"{self._key}:staged:{secrets.token_hex(8)}"]
        fence = [self._epoch, self._registration.fingerprint, self._generation]
        for index, start in enumerate(starts):
            args = [*fence, index, len(starts), data[start : start + CHUNK_BYTES]]
            if self._ledger.script("checkpoint", keys, args)[0] == "stale":
                return False
        self._generation += 1
        return True
