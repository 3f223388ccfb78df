"""A metric's `entry` table: when a user enters it, and the key fields that follow from that."""

from __future__ import annotations

from typing import Annotated

from stream_dp.spec import fields
from stream_dp.spec.fields import Table
from stream_dp.spec.times import Span

# In `by`, this starts the name of a field that comes from the user's entry.
ENTRY_PREFIX = "entry."
AGE, STATUS = "entry.age", "entry.status"
STATUSES = ("new", "returning", "resurrected")
MAX_AGES = 10_000


class Entry(Table):
    where: fields.Condition | None = None
    ages: Annotated[int, fields.whole(MAX_AGES)] | None = None
    forget_after: fields.Length = Span.parse("1y")

    @property
    def given_keys(self) -> dict[str, tuple[str, ...]]:
        """The fields whose keys need no list in the spec."""
        ages = self.ages or 0
        return {AGE: (*map(str, range(ages)), f"{ages}+"), STATUS: STATUSES}
