"""A stream as the ledger knows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from stream_dp.spec.model import Spec
from stream_dp.spec.revisions import Revision, by_label
from stream_dp.store.keys import StreamKeys


@dataclass(frozen=True)
class Registration:
    """`fingerprint` is a digest of the pinned definitions, and `secret` keys the hash of users."""

    spec: Spec
    fingerprint: str
    partitions: int
    secret: bytes = field(repr=False)
    # For each metric, oldest first.
    revisions: Mapping[str, Sequence[Revision]] = field(repr=False)

    def revision_at(self, metric: str, window: int) -> Revision:
        return next(each for each in self.revisions[metric] if window in each.windows)

    def only(self, windows: Mapping[str, range]) -> Registration:
        """With just the revisions that have any of these windows, so that no events are read for the others."""
        kept = {name: [each for each in self.revisions[name] if each.overlaps(own)] for name, own in windows.items()}
        return replace(self, revisions=kept)

    @property
    def all_revisions(self) -> list[Revision]:
        return [each for own in self.revisions.values() for each in own]

    @property
    def counted(self) -> Spec:
        """The spec that events are read and bounded by. Its metrics are the revisions, under their labels."""
        return by_label(self.spec, self.all_revisions)

    @property
    def name(self) -> str:
        return self.spec.stream.name

    @property
    def keys(self) -> StreamKeys:
        return StreamKeys(self.name)
