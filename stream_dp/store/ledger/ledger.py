"""The way in to the ledger. Every call first proves that it is the same ledger, and no older than last seen."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from stream_dp.errors import LeaseError, LedgerError, ServiceError
from stream_dp.store.keys import FORMAT, LEDGER, is_readable
from stream_dp.store.ledger.witness import Witness
from stream_dp.store.redis.connection import Server, as_fields

# (key, field) to a value, where "" is a field that is not there.
Changes = Mapping[tuple[str, str], str]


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

    def __init__(self, server: Server, witness: Witness | None = None, may_create: bool = True) -> None:
        self.server = server
        self.may_create = may_create
        self._witness = witness
        self._id: str | None = None
        self._revision = 0
        self._is_migrated = True
        self._look()

    def __getstate__(self) -> dict[str, Any]:
        """A copy in a shard keeps what was seen, but leaves the witness to this machine."""
        return self.__dict__ | {"_witness": None}

    def _look(self) -> None:
        found = self.server.fields(LEDGER)
        if not found:
            return
        if not is_readable(found.get("format")):
            check_verdict("format", self.server)
        self._is_migrated = found["format"] == str(FORMAT)
        self._id = found["id"]
        self._revision = self._witness.revision(self._id) if self._witness else 0
        self.read([])

    @property
    def id(self) -> str | None:
        """None while Redis holds no ledger."""
        return self._id

    def create(self) -> None:
        if self._id is None:
            self.server.script("create", [LEDGER], [FORMAT, secrets.token_hex(16)])
            self._look()

    def script(self, name: str, keys: Sequence[str], args: Sequence[Any]) -> tuple[str, list[Any]]:
        # Only reading leaves an older format as it is, for the older version that may still be serving it.
        if not self._is_migrated and name != "read":
            self._guarded("migrate", [], [])
            self._is_migrated = True
        return self._guarded(name, keys, args)

    def _guarded(self, name: str, keys: Sequence[str], args: Sequence[Any]) -> tuple[str, list[Any]]:
        guard = [FORMAT, self._id or "", self._revision]
        verdict, reply = self.server.script(name, [LEDGER, *keys], [*guard, *args])
        check_verdict(verdict, self.server)
        if verdict in ("wiped", "older", "damaged"):
            raise self._distrust(verdict)
        if verdict in ("read", "written") and reply[0] > self._revision:
            self._revision = reply[0]
            if self._witness and self._id:
                self._witness.record(self._id, self._revision)
        return verdict, reply

    def _distrust(self, verdict: str) -> LedgerError:
        fault = {
            "wiped": "has been wiped or replaced",
            "older": "is older than when it was last seen, as after a restore or a failover",
            "damaged": "has lost part of its record of charges and releases",
        }[verdict]
        accept = ""
        if verdict == "older" and self._witness and self._id:
            accept = f", or accept that the guarantee is void by deleting {self._witness.folder / self._id}"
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
