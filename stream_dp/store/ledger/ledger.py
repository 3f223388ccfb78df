"""The way in to the ledger. Every call first proves that it is the same ledger, and no older than last seen."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from stream_dp.errors import LeaseError, LedgerError, ServiceError
from stream_dp.store.keys import FORMAT, LEDGER, STORAGE_FAULT, is_readable
from stream_dp.store.ledger.known_budgets import KnownBudgets
from stream_dp.store.ledger.witness import Witness
from stream_dp.store.redis.connection import Server, as_fields
from stream_dp.store.storage.choice import StorageChoice
from stream_dp.store.storage.files import Storage

# (key, field) to a value, where "" is a field that is not there.
Changes = Mapping[tuple[str, str], str]

_STORAGE_FAULT_SECONDS = 10


class SupersededError(ServiceError):
    """Another process has registered other definitions for the stream."""


def check_verdict(verdict: str, server: Server) -> None:
    """Raise for the refusals that ledger and log scripts have in common."""
    if verdict == "deposed":
        raise LeaseError("another process has taken over the stream's lease")
    if verdict == "changed":
        raise SupersededError(
            "another process has registered this stream with other metrics or logs; restart this one with "
            "the same spec and options"
        )
    if verdict == "format":
        raise LedgerError(
            f"Redis at {server.address} holds data in a format that this version does not know (it reads "
            f"up to format {FORMAT}); nothing was touched. Upgrade stream-dp"
        )


class Ledger:
    """`may_create` says whether a budget that is not there may be started."""

    def __init__(
        self,
        server: Server,
        witnesses: Sequence[Witness] = (),
        may_create: bool = True,
        storage: StorageChoice | None = None,
        known: KnownBudgets | None = None,
    ) -> None:
        self.server = server
        self.may_create = may_create
        self._witnesses = witnesses
        self._known = known
        self._id: str | None = None
        self._revision = 0
        self._choice = storage or StorageChoice()
        self._storage: Storage | None = None
        self._is_prepared = False
        self._look()

    def __getstate__(self) -> dict[str, Any]:
        """A copy in a shard keeps what was seen, but leaves the notes to this machine."""
        return self.__dict__ | {"_witnesses": (), "_known": None, "_storage": None}

    def _look(self) -> None:
        found = self.server.fields(LEDGER)
        if not found:
            return
        if not is_readable(found.get("format")):
            check_verdict("format", self.server)
        self._id = found["id"]
        self._ask_witnesses()
        self.read([])

    def _ask_witnesses(self) -> None:
        self._revision = max([self._revision, *(each.revision(self._id or "") for each in self._witnesses)])

    @property
    def id(self) -> str | None:
        """None while Redis holds no ledger."""
        return self._id

    def create(self) -> None:
        if self._id is None:
            self.server.script("create", [LEDGER], [FORMAT, secrets.token_hex(16)])
            self._look()

    def check_budgets(self, names: Sequence[str]) -> None:
        """Raise if this user keeps any of them in another ledger."""
        if self._known:
            self._known.check(names, self._id)

    def note_budgets(self, names: Sequence[str]) -> None:
        """Call this once they are registered, and before anything is charged to them."""
        if self._known and self._id:
            self._known.note(names, self._id)

    def script(self, name: str, keys: Sequence[str], args: Sequence[Any]) -> tuple[str, list[Any]]:
        if not self._is_prepared and name != "read":
            self._prepare_to_write()
        if name == "publish":
            # A copy of this ledger may have published since it was opened.
            self._ask_witnesses()
        return self._guarded(name, keys, args)

    def _prepare_to_write(self) -> None:
        """A process that only reads leaves an older format as it is, for the version that may still be serving it."""
        self._guarded("migrate", [], [])
        while not self._record_storage():
            pass
        # From here on the record decides, so that all writers follow when one of them is given a storage.
        self._choice, self._is_prepared = StorageChoice(), True

    def _record_storage(self) -> bool:
        """False if another process recorded one meanwhile. Once there is a storage, only a copy of it is accepted."""
        fields = self.server.fields(LEDGER)
        recorded, wanted = fields.get("storage", ""), self._choice.location(fields)
        if wanted is None:
            return True
        if recorded:
            self._open_storage(wanted).require_mark()
        else:
            self._open_storage(wanted).mark()
        record = [recorded, wanted, int(wanted == self._choice.default)]
        return wanted == recorded or self._guarded("record_storage", [], record)[0] == "written"

    def storage(self) -> Storage | None:
        """Where the ledger's files are. None if it keeps everything in Redis."""
        fields = self.server.fields(LEDGER)
        location = self._choice.location(fields) if self._id and "storage" in fields else None
        return self._open_storage(location) if location else None

    def require_storage(self) -> Storage:
        """For one who has found a pointer."""
        self.read([])
        if storage := self.storage():
            return storage
        raise self._distrust("damaged")

    def _open_storage(self, location: str) -> Storage:
        storage = self._storage
        if storage is None or storage.location != location:
            storage = self._storage = Storage(location, self._id or "", self._note_storage_fault)
        return storage

    def _note_storage_fault(self, message: str) -> None:
        """The write may have been a shard's, on another machine than those that answer senders and monitors."""
        with contextlib.suppress(ServiceError):
            self.server.script("note_fault", [STORAGE_FAULT], [message, _STORAGE_FAULT_SECONDS])

    def _guarded(self, name: str, keys: Sequence[str], args: Sequence[Any]) -> tuple[str, list[Any]]:
        guard = [FORMAT, self._id or "", self._revision]
        verdict, reply = self.server.script(name, [LEDGER, *keys], [*guard, *args])
        check_verdict(verdict, self.server)
        if verdict in ("wiped", "older", "damaged"):
            raise self._distrust(verdict)
        if verdict in ("read", "written"):
            self._note(reply[0])
        return verdict, reply

    def _note(self, revision: int) -> None:
        if revision > self._revision:
            self._revision = revision
            for witness in self._witnesses:
                witness.record(self._id or "", revision)

    def _distrust(self, verdict: str) -> LedgerError:
        fault = {
            "wiped": "has been wiped or replaced",
            "older": "is older than when it was last seen, as after a restore or a failover, or in a stale copy",
            "damaged": "has lost part of its record of charges and releases",
        }[verdict]
        accept = ""
        notes = [str(each.folder / self._id) for each in self._witnesses if self._id and each.revision(self._id)]
        if verdict == "older" and notes:
            accept = f", or accept that the guarantee is void by deleting {' and '.join(notes)}"
        return LedgerError(
            f"the ledger in Redis at {self.server.address} {fault}. It may have forgotten charges, so nothing "
            f"is published. Bring back its latest data{accept}"
        )

    def read(self, keys: Sequence[str]) -> list[dict[str, str]]:
        """Hashes, all as of one moment."""
        if self._id is None:
            self._look()
        if self._id is None:
            return [{} for _ in keys]
        return [as_fields(flat) for flat in self.script("read", keys, [])[1][1:]]

    def amend(self, expected: Changes, changes: Changes, deleted: Sequence[str] = ()) -> bool:
        """Make the changes and delete these keys at once, or none if a field is not as expected."""
        keys = list(dict.fromkeys(key for key, _ in [*expected, *changes]))
        positions = {key: position for position, key in enumerate(keys, start=2)}
        args: list[Any] = []
        for fields in (expected, changes):
            args.append(len(fields))
            for (key, field), value in fields.items():
                args += [positions[key], field, value]
        return self.script("amend", [*keys, *deleted], [*args, len(deleted)])[0] == "written"
