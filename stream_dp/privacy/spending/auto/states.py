"""What automatic bounds carry beside the users' debits. All of it follows from what has been published."""

from __future__ import annotations

import msgspec
import numpy as np

from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.auto.steering.knowledge import Course, Knowledge
from stream_dp.spec.metric import Metric


def _as_array(struct: msgspec.Struct | None) -> np.ndarray:
    return np.frombuffer(msgspec.msgpack.encode(struct), np.uint8)


class Counters:
    """For one period. `spent` is what the metric had been charged, under any definition, after `step` releases."""

    snapshot_bytes = 0

    def __init__(self) -> None:
        self.credit = self.saved = self.step = self.spent = 0
        self._course: Course | None = None

    def course_for(self, knowledge: Knowledge) -> Course:
        """Activity that was summed under another definition, or by storage format 2, is summed anew."""
        if self._course is None or self._course.definition != knowledge.definition:
            self._course = Course(knowledge.definition, self.step + 1, self.step + 1, paced=self.credit)
        return self._course

    def move_on(self, purse: Purse, spent: int) -> None:
        self.credit, self.saved, self.step, self.spent = purse.credit, purse.saved, self.step + 1, spent

    def apply(self, record: Record) -> None:
        self.credit, self.saved, self.step, self.spent = record["counters"].tolist()
        self._course = msgspec.msgpack.decode(record["course"].data, type=Course) if "course" in record else None

    def take_records(self, snapshot: bool) -> list[Record]:
        counters = np.array([self.credit, self.saved, self.step, self.spent], np.int64)
        return [{"counters": counters, "course": _as_array(self._course)}]


class Learnt:
    """What is known of the users. It outlives periods, and has no credit or savings in it."""

    snapshot_bytes = 0

    def __init__(self) -> None:
        self._knowledge: Knowledge | None = None
        self._definition = 0

    def keep_only_from(self, definition: int) -> None:
        """`definition` is the first window from which users have been measured as they are now."""
        self._definition = definition

    def knowledge(self, metric: Metric) -> Knowledge:
        if self._knowledge is None or self._knowledge.definition != self._definition:
            self._knowledge = Knowledge.nothing(metric, self._definition)
        return self._knowledge

    def apply(self, record: Record) -> None:
        self._knowledge = msgspec.msgpack.decode(record["knowledge"].data, type=Knowledge)

    def take_records(self, snapshot: bool) -> list[Record]:
        return [{"knowledge": _as_array(self._knowledge)}]
