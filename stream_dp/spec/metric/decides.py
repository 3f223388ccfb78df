"""Each field of a metric says what it decides. Every rule about a changed metric is derived from that."""

from __future__ import annotations

from enum import Flag, auto
from functools import cache

from stream_dp.spec.fields import Table


class Decides(Flag):
    # The ledger pins the field, so changing it takes an amendment.
    PIN = auto()
    # The field numbers the metric's windows and releases, so it cannot be amended.
    SCHEDULE = auto()
    # Metrics that agree in all such fields read the same rows under the same keys, and share that work.
    SELECTION = auto()
    # After a change, releases count something else, and no longer add to the earlier ones.
    MEANING = auto()
    # After a change, what automatic bounds have learnt about users no longer applies.
    PROFILE = auto()
    # Users' entries were recorded by the field, and outlast any window, so it cannot be amended.
    ENTRIES = auto()


# The usual combinations. Every field of a metric must be annotated with exactly one value of `Decides`.
NOTHING_STORED = Decides(0)
NOISE = Decides.PIN
SCHEDULE = Decides.PIN | Decides.SCHEDULE
KEY_LIST = Decides.PIN | Decides.SELECTION
ENTRY = Decides.PIN | Decides.SELECTION | Decides.ENTRIES
SHAPE = Decides.PIN | Decides.PROFILE
QUESTION = Decides.PIN | Decides.SELECTION | Decides.MEANING | Decides.PROFILE


@cache
def fields_that(table: type[Table], decide: Decides) -> dict[str, str]:
    """The table's fields that decide this: from each one's name in the code to its name in a spec."""
    found = {}
    for name, field in table.model_fields.items():
        [decides] = (each for each in field.metadata if isinstance(each, Decides))
        if decide in decides:
            found[name] = field.alias or name
    return found
