"""A stream as the ledger knows it."""

from __future__ import annotations

from dataclasses import dataclass, field

from stream_dp.spec.model import Spec
from stream_dp.store.keys import StreamKeys


@dataclass(frozen=True)
class Registration:
    """`fingerprint` is a digest of the pinned definitions, and `secret` keys the hash of users."""

    spec: Spec
    fingerprint: str
    partitions: int
    secret: bytes = field(repr=False)

    @property
    def name(self) -> str:
        return self.spec.stream.name

    @property
    def keys(self) -> StreamKeys:
        return StreamKeys(self.name)
