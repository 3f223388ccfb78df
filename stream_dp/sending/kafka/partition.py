"""What a consumer holds of one partition, and where its next batch ends. No I/O."""

from __future__ import annotations

import math
import re
import time
import uuid
from dataclasses import dataclass, field
from itertools import takewhile

from stream_dp.errors import ServiceError
from stream_dp.sending.kafka.messages import Message

# Kafka's default for `offsets.retention.minutes`.
OFFSET_DAYS = 7

_MARK = "stream-dp "
_INTENT = re.compile(rf"{_MARK}1 last=(\d+) key=([0-9a-f]{{32}}) time=(\d+)")


@dataclass(frozen=True)
class Intent:
    """A batch that may have been sent: its last offset, its idempotency key, and when it was made.

    The key is random, and not made of offsets, since those come again when a topic is recreated.
    """

    last: int
    key: str
    made: int

    def metadata(self) -> str:
        return f"{_MARK}1 last={self.last} key={self.key} time={self.made}"

    @classmethod
    def from_metadata(cls, metadata: str | None) -> Intent | None:
        if found := _INTENT.fullmatch(metadata or ""):
            return cls(int(found[1]), found[2], int(found[3]))
        if metadata and metadata.startswith(_MARK):
            raise ServiceError("this Kafka group has a batch in progress from a newer stream-dp: upgrade this one")
        return None


@dataclass
class TopicProgress:
    """`position` is the offset after all that has been read. `owed` is an offset still to be committed.

    `known` says that the group's last commit has been looked at, and `recorded` that it holds `intent`.
    `has_offset` says that there is such a commit. `oldest` is the earliest timestamp, in seconds, of the messages that
    were read before the end was first reached, which sets `caught_up`.
    """

    messages: list[Message] = field(default_factory=list)
    size: int = 0
    position: int = 0
    at_end: bool = False
    known: bool = False
    intent: Intent | None = None
    recorded: bool = False
    owed: int | None = None
    committed: int = 0
    has_offset: bool = False
    oldest: float = math.inf
    caught_up: bool = False

    def add(self, offset: int, value: bytes, timestamp: float = math.inf) -> None:
        if not self.caught_up:
            self.oldest = min(self.oldest, timestamp)
        self.messages.append((offset, value))
        self.size += len(value)
        self.position, self.at_end = offset + 1, False

    def reach_end(self, offset: int) -> None:
        self.position, self.at_end, self.caught_up = max(self.position, offset), True, True

    def resume(self, metadata: str | None, committed: int = 0) -> None:
        self.committed, self.has_offset = max(committed, 0), committed >= 0
        self.intent = Intent.from_metadata(metadata)
        self.known, self.recorded = True, self.intent is not None

    @property
    def may_have_been_sent(self) -> bool:
        """A group whose offsets have expired looks new. Whatever it had read is older than offsets are kept."""
        return self.known and not self.has_offset and time.time() - self.oldest > OFFSET_DAYS * 86_400

    def plan(self) -> None:
        if self.known and self.intent is None and self.messages:
            self.intent, self.recorded = Intent(self.messages[-1][0], uuid.uuid4().hex, int(time.time())), False

    def owe_the_end(self) -> None:
        """Transactions leave offsets that hold no message. Committing past them shows other members that it is done."""
        if self.is_done and self.position > self.committed:
            self.owed = self.position

    def batch(self) -> list[Message] | None:
        """The messages of a recorded intent, once all of them have been read."""
        intent = self.intent
        if intent is None or not self.recorded or self.position <= intent.last:
            return None
        return list(takewhile(lambda message: message[0] <= intent.last, self.messages))

    def delivered(self, intent: Intent) -> None:
        rest = [message for message in self.messages if message[0] > intent.last]
        self.messages, self.intent, self.recorded, self.owed = rest, None, False, intent.last + 1
        self.size = sum(len(value) for _, value in rest)

    @property
    def is_done(self) -> bool:
        return self.at_end and self.known and not self.messages and self.intent is None and self.owed is None
