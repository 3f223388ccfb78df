"""A stream's event log on one Redis server: a Redis Stream for each partition."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stream_dp.errors import BacklogError, InputTooLargeError, LedgerError
from stream_dp.store.keys import FORMAT, StreamKeys
from stream_dp.store.ledger.accounts import with_prefix
from stream_dp.store.ledger.ledger import check_verdict
from stream_dp.store.log.envelope import Seal, pack_seal
from stream_dp.store.log.receipts import Earlier, Receipt, pack_keys, pack_receipts, unpack_receipt
from stream_dp.store.redis.connection import Server

# Lua's numbers cannot hold nanoseconds.
_MILLISECOND = 10**6
_NEAR_MISS_SECONDS = 3600
# Starts the name of a count of refused requests, which goes on with their HTTP status.
REFUSED = "refused:"


@dataclass(frozen=True)
class Append:
    """One commit: an envelope for each partition, each metric's earliest window, and counts of its rows.

    Its `weight` is about the most memory that its events can take in the shards.
    """

    envelopes: Mapping[int, bytes]
    earliest: Mapping[str, int]
    rows: Mapping[str, int]
    weight: int = 0


@dataclass(frozen=True)
class LogState:
    """Offsets count bytes. `first_open` is each metric's earliest window that is not sealed.

    Until `extended_until`, events are in time for each metric's windows from `extended_from` on. A new extension
    would cover those from `extendable_from` on. `weight` is that of all appends so far.
    """

    heads: dict[int, int]
    tails: dict[int, int]
    first_open: dict[str, int]
    rows: dict[str, int]
    bytes: int
    extended_until: int
    extended_from: dict[str, int]
    extendable_from: dict[str, int]
    weight: int


class LateEventsError(Exception):
    """A window in the request was sealed since the caller last looked. Nothing was appended."""


@dataclass(frozen=True)
class Log:
    """`fingerprint` covers the stream's definitions and the set of its logs."""

    server: Server
    keys: StreamKeys
    id: str
    fingerprint: str
    partitions: int

    def _script(self, name: str, keys: Sequence[str], args: Sequence[Any]) -> tuple[str, list[Any]]:
        verdict, reply = self.server.script(name, [self.keys.log, *keys], args)
        check_verdict(verdict, self.server)
        if verdict == "lost":
            raise self._lost()
        return verdict, reply

    def _lost(self) -> LedgerError:
        return LedgerError(
            f"the event log of {self.keys.name} in Redis at {self.server.address} has been wiped or rolled "
            "back, so nothing is published. Bring back its data, or empty that server and restart with "
            "--forget-logs to go on without its events"
        )

    def _fields(self) -> dict[str, str]:
        fields = self.server.fields(self.keys.log)
        if fields.get("id") != self.id:
            raise self._lost()
        return fields

    def check_current(self) -> None:
        if self._fields().get("fingerprint") != self.fingerprint:
            check_verdict("changed", self.server)

    def state(self) -> LogState:
        fields = self._fields()
        heads, tails, first_open, rows, extended, passed = (
            {name: int(value) for name, value in with_prefix(fields, prefix).items()}
            for prefix in ("head:", "tail:", "open:", "rows:", "extended_from:", "passed:")
        )
        offsets = [{p: found.get(str(p), 0) for p in range(self.partitions)} for found in (heads, tails)]
        extendable = {name: max(window, passed.get(name, 0)) for name, window in first_open.items()}
        size, until = int(fields.get("bytes", 0)), int(fields.get("extended_until", 0)) * _MILLISECOND
        weight = int(fields.get("weight", 0))
        return LogState(offsets[0], offsets[1], first_open, rows, size, until, extended, extendable, weight)

    def note_near_miss(self, metric: str, reason: str, seen: str, listed: str) -> None:
        """`seen` is a sender's text, so it is kept for an hour only."""
        with self.server.commands() as client:
            client.set(self._near_miss_key(metric, reason), json.dumps([seen, listed]), ex=_NEAR_MISS_SECONDS)

    def near_misses(self, wanted: Sequence[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
        """The latest [seen, listed] for those of these (metric, reason) that have one."""
        with self.server.commands() as client:
            found = client.mget([self._near_miss_key(*each) for each in wanted]) if wanted else []
        return {each: json.loads(text) for each, text in zip(wanted, found, strict=True) if text}

    def _near_miss_key(self, metric: str, reason: str) -> str:
        return f"{self.keys.log}:near-miss:{metric}:{reason}"

    def note_refused(self, status: int, requests: int, cause: str) -> None:
        """The cause can quote a sender, so it is kept for an hour only."""
        name = f"{REFUSED}{status}"
        self._script("note_refused", [f"{self.keys.log}:{name}"], [name, requests, cause, _NEAR_MISS_SECONDS])

    def latest_refusal(self, status: int) -> str | None:
        with self.server.commands() as client:
            cause = client.get(f"{self.keys.log}:{REFUSED}{status}")
        return cause.decode() if cause else None

    def state_after(self, reached: Mapping[int, int]) -> LogState:
        """No partition may be shorter than what has been read of it already."""
        state = self.state()
        if any(state.heads[partition] < offset for partition, offset in reached.items()):
            raise self._lost()
        return state

    def append(
        self, append: Append, receipts: Sequence[Receipt], receipt_seconds: int, backlog_limit: int
    ) -> dict[bytes, Earlier]:
        """If any of the receipts' keys was appended before, nothing is, and their stored receipts are returned."""
        packed, texts = pack_receipts(receipts)
        args: list[Any] = [self.fingerprint, 0, receipt_seconds, packed, backlog_limit, append.weight]
        for pairs in (append.earliest, append.rows):
            args += [len(pairs), *(item for pair in pairs.items() for item in pair)]
        args += [len(texts), *texts, *(item for pair in append.envelopes.items() for item in pair)]
        verdict, reply = self._script("append", list(map(self.keys.partition, append.envelopes)), args)
        if verdict == "late":
            raise LateEventsError
        if verdict == "too large":
            raise InputTooLargeError(
                f"these events take {reply[0]:,} bytes of log, and the whole backlog may have {backlog_limit:,} "
                "(--max-backlog); send smaller batches"
            )
        if verdict == "too heavy":
            raise InputTooLargeError(
                f"these events could take {append.weight:,} bytes in the shards, and one request may take {reply[0]:,} "
                "(--memory); send smaller batches"
            )
        if verdict == "backlog":
            raise BacklogError(f"the backlog is past its limit of {backlog_limit:,} bytes; try again shortly")
        if verdict == "full":
            raise BacklogError(
                "a shard holds as much as it may until a window closes (--memory, --max-cells); try again", 5
            )
        if verdict == "heavy":
            raise BacklogError("the events that the shards have yet to read may fill their --memory; try again shortly")
        return _by_key(reply)

    def receipts(self, keys: Sequence[bytes], receipt_seconds: int) -> dict[bytes, Earlier]:
        """Those that are stored for any of these keys."""
        return _by_key(self._script("append", [], [self.fingerprint, 1, receipt_seconds, pack_keys(keys)])[1])

    def wait_for_news(self, seen: bytes, seconds: float) -> bytes:
        """Wait until events are appended, or the time is up. Returns what to pass as `seen` next; start with 0."""
        with self.server.commands() as client:
            found = client.xread({f"{self.keys.log}:news": seen}, block=int(seconds * 1000))
        return found[0][1][-1][0] if found else seen

    def read(self, partition: int, offset: int, head: int, count: int) -> list[bytes] | None:
        """The entries after an offset, or None if they have been trimmed. `head` was read before this."""
        if head < offset:
            raise self._lost()
        with self.server.commands() as client:
            found = client.xrange(self.keys.partition(partition), f"{offset + 1}-0", "+", count=count)
        entries = [fields[b"e"] for _, fields in found]
        if entries and int(found[-1][0].split(b"-")[0]) == offset + sum(map(len, entries)):
            return entries
        if self.state().tails[partition] > offset:
            return None
        raise self._lost()

    def extend(self, until: int, metrics: Sequence[str]) -> None:
        self._script("extend", [], [self.fingerprint, until // _MILLISECOND, len(metrics), *metrics])

    def close_before(self, first_open: Mapping[str, int]) -> None:
        """Take no more events for each metric's earlier windows."""
        seals = [item for pair in first_open.items() for item in pair]
        self._script("open_log", [], [FORMAT, self.id, "", len(first_open), *seals])

    def seal(self, epoch: int, seal: Seal, as_of: int) -> bool:
        """False if the deadlines are extended past `as_of`, and so nothing was sealed."""
        keys = [self.keys.partition(partition) for partition in range(self.partitions)]
        args = as_of // _MILLISECOND, seal.metric, seal.first_open, pack_seal(seal)
        return self._tend(epoch, keys, "seal", *args) == "done"

    def mark_passed(self, epoch: int, metric: str, first_open: int, as_of: int) -> None:
        """Note that earlier windows' deadlines have passed for good, though their seal has yet to come."""
        self._tend(epoch, [], "pass", as_of // _MILLISECOND, metric, first_open)

    def trim(self, epoch: int, partition: int, offset: int) -> None:
        self._tend(epoch, [self.keys.partition(partition)], "trim", partition, offset)

    def mark_full(self, epoch: int, full: bool) -> None:
        self._tend(epoch, [], "full", int(full))

    def set_ceiling(self, epoch: int, weight: int, heaviest: int, replace: bool = True) -> None:
        """Take no events from this weight on, nor one append over `heaviest`. Without `replace`, a ceiling stays."""
        self._tend(epoch, [], "ceiling", weight, heaviest, int(replace))

    def _tend(self, epoch: int, keys: Sequence[str], *args: Any) -> str:
        return self._script("tend_log", keys, [epoch, self.fingerprint, *args])[0]


def _by_key(flat: Sequence[bytes]) -> dict[bytes, Earlier]:
    return {bytes.fromhex(flat[i].decode()): unpack_receipt(flat[i + 1]) for i in range(0, len(flat), 2)}
