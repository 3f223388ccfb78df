"""Finds the release of a metric that was published last, which its next release may build on."""

from __future__ import annotations

from stream_dp.release import Release
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.releases import ReleaseStore

_PAGE = 64


def latest_published(ledger: Ledger, stream: str, metric: str) -> Release | None:
    """Withheld releases are passed over."""
    store, index, seen = ReleaseStore(ledger, stream), StreamKeys(stream).by_sequence(metric), 0
    while True:
        with ledger.server.commands() as client:
            sequences = client.zrevrange(index, seen, seen + _PAGE - 1)
        for sequence in sequences:
            release = Release.from_json(store.get(int(sequence)))
            if release.status == "published":
                return release
        if len(sequences) < _PAGE:
            return None
        seen += _PAGE
