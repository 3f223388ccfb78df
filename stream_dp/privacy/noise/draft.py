"""A release that is ready but not yet paid for. It is the only thing that the ledger accepts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism


@dataclass(frozen=True)
class JournalStep:
    """Moves a journal's head from `was` to `head`, and adds step `number`. An empty head ends the journal."""

    was: bytes = b""
    head: bytes = b""
    number: int = 0
    entry: bytes = b""


@dataclass(frozen=True, repr=False)
class Draft:
    """`fields` are the release's own, already encoded. `cost` is that of the noise in them."""

    cost: Cost
    fields: Mapping[str, msgspec.Raw]
    step: JournalStep = JournalStep()

    @classmethod
    def published(cls, mechanism: Mechanism, content: Mapping[str, Any]) -> Draft:
        return cls(mechanism.charge, _encoded({"status": "published", "noise": mechanism.noise, **content}))

    @classmethod
    def withheld(cls, reason: str) -> Draft:
        return cls(Cost(), _encoded({"status": "withheld", "reason": reason}))

    @classmethod
    def state_lost(cls) -> Draft:
        return cls.withheld("the record of what users have contributed in this period is lost")


def _encoded(fields: Mapping[str, Any]) -> dict[str, msgspec.Raw]:
    return {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in fields.items()}
