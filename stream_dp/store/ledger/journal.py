"""What a metric carries from window to window, as a step for each commit of its releases.

A step points to records of each state. Whoever holds a state stages its records first. The script that publishes the
releases then adds the step and moves the head, so a crash leaves both or neither. A step may hold a snapshot of a
state, and then that state's earlier records are deleted. A metric has a journal for each period, and may have two
that last.
"""

from __future__ import annotations

import builtins
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending.state import StateLostError
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.journal_files import field_of
from stream_dp.store.ledger.journal_records import RecordPointer, Records, pack, unpack
from stream_dp.store.ledger.ledger import Ledger

# Stands for the period in the name of the journal that lasts as long as its metric.
LASTING = -1
# Likewise for the journal of users' entries, which moves on with every release, withheld or not.
OF_ENTRIES = -2

# What a record costs Redis beside its content.
_RECORD_BYTES = 256
# Rewrite a state as one snapshot once its increments are this many times the snapshot's size, and past the least
# size that is worth the trouble.
_SNAPSHOT_RATIO = 3
_LEAST_BYTES = 2**16


@dataclass(frozen=True)
class JournalStep:
    """Moves a journal's head from `was` to `head`, and adds step `number`. A period's last step has no new head.

    `staged` has the journal's fields that the step points to.
    """

    metric: str
    period: int
    was: bytes
    head: bytes = b""
    number: int = 0
    entry: bytes = b""
    staged: tuple[str, ...] = ()


class Head(msgspec.Struct, frozen=True):
    """`through` is one past the latest window.

    For each state: the step of its latest snapshot, its bytes since, and what a new snapshot would take. `small` is
    the whole of a state that has no records.
    """

    steps: int = 0
    through: int = 0
    first: dict[str, int] = {}
    bytes: dict[str, int] = {}
    whole_bytes: dict[str, int] = {}
    small: builtins.bytes = msgspec.field(default=b"", name="steering")
    # The windows that shared their step with an earlier one. Before format 3, none did.
    grouped: int = 0

    @property
    def windows(self) -> int:
        return self.steps + self.grouped

    def due_for_snapshot(self) -> set[str]:
        sizes = self.whole_bytes.items()
        return {name for name, size in sizes if self.bytes[name] > max(_SNAPSHOT_RATIO * size, _LEAST_BYTES)}


class _Step(msgspec.Struct, omit_defaults=True):
    records: dict[str, list[RecordPointer]] = {}
    # Formats 1 and 2 have these instead: for each record, the number of its chunks in Redis, or the name of its file.
    token: str = ""
    chunks: dict[str, list[int | str]] = {}

    def pointers(self, state: str) -> Iterator[RecordPointer]:
        yield from self.records.get(state, ())
        for record, form in enumerate(self.chunks.get(state, ())):
            if isinstance(form, str):
                yield RecordPointer([field_of(form)], is_file=True)
            else:
                yield RecordPointer([f"{self.token}:{state}:{record}:{chunk}" for chunk in range(form)])


class Journal:
    """As it stood when this was made. Changing it takes the lease's `term`: its epoch and fingerprint."""

    def __init__(self, ledger: Ledger, stream: str, metric: str, period: int, term: tuple[int, str] = (0, "")) -> None:
        with ledger.server.commands() as client:
            stored = client.hget(StreamKeys(stream).journal(metric, period), "head") or b""
        self.records = Records(ledger, stream, metric, period, term, stored)
        try:
            self.head = msgspec.json.decode(stored or b"{}", type=Head)
        except msgspec.DecodeError:
            raise StateLostError from None

    def pointers(self, state: str) -> list[RecordPointer]:
        """To the state's latest snapshot, and the changes since."""
        numbers = range(self.head.first.get(state, self.head.steps), self.head.steps)
        steps = self.records.fields([f"step:{number}" for number in numbers])
        return [pointer for step in steps for pointer in msgspec.json.decode(step, type=_Step).pointers(state)]

    def small(self) -> Record | None:
        return unpack(zlib.decompress(self.head.small)) if self.head.small else None

    def step(
        self,
        windows: Sequence[int],
        staged: Mapping[str, list[RecordPointer]],
        snapshots: Collection[str],
        snapshot_bytes: Mapping[str, int],
        small: Record | None,
    ) -> JournalStep:
        """The step that takes in these windows. The states in `snapshots` replace their past."""
        head, records = self.head, self.records
        first, sizes = dict(head.first), dict(head.bytes)
        for state, pointers in staged.items():
            if state in snapshots or state not in first:
                first[state], sizes[state] = head.steps, 0
            sizes[state] += sum(pointer.size + _RECORD_BYTES for pointer in pointers)
        packed, grouped = b"" if small is None else zlib.compress(pack(small)), head.grouped + len(windows) - 1
        through = max(head.through, max(windows) + 1)
        moved = Head(head.steps + 1, through, first, sizes, dict(snapshot_bytes), packed, grouped)
        # A journal that is all in its head has no use for steps.
        now, entry = msgspec.json.encode(moved), msgspec.json.encode(_Step(dict(staged))) if first else b""
        fields = tuple(field for pointers in staged.values() for pointer in pointers for field in pointer.fields)
        return JournalStep(records.metric, records.period, records.head, now, head.steps, entry, fields)

    def last_step(self) -> JournalStep:
        """A period's last window stores nothing, but its release is still valid only on this head."""
        return JournalStep(self.records.metric, self.records.period, self.records.head)

    def sweep(self) -> None:
        """Delete records that were replaced, or staged and never committed. Their files follow at the next upkeep."""
        used = {"head", *(f"step:{n}" for n in range(min(self.head.first.values(), default=0), self.head.steps))}
        used.update(field for state in self.head.first for pointer in self.pointers(state) for field in pointer.fields)
        self.records.delete_all_but(used)


def stored_journals(ledger: Ledger, keys: StreamKeys) -> set[tuple[str, int]]:
    """The (metric, period) of each of a stream's journals, also of those that never got a committed step."""
    with ledger.server.commands() as client:
        names = [key.decode().split(":") for key in client.scan_iter(f"{keys.stream}:journal:*", 10_000)]
    return {(metric, int(period)) for *_, metric, period in names}
