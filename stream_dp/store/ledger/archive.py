"""Moves a stream's older releases from Redis to storage, as files of one JSON release a line."""

from __future__ import annotations

from collections.abc import Iterator

from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.storage.files import Storage

# A file is closed before the release that would take it past either limit, so the latest release is never in one.
FILE_BYTES = 2**20
FILE_RELEASES = 100
# Releases are fetched a few at a time, since one may be many megabytes.
_PAGE = 8


def archive_releases(ledger: Ledger, storage: Storage, stream: str) -> Iterator[None]:
    """Yields after each file, so that the caller may stop. Any number of processes may do this at once."""
    keys, directory = StreamKeys(stream), storage.releases(stream)
    archived = int(ledger.read([keys.stream])[0].get("archived", 0))
    waiting: list[bytes] = []
    for document in _unbroken_run(ledger, keys, archived):
        if waiting and (len(waiting) == FILE_RELEASES or sum(map(len, waiting)) + len(document) > FILE_BYTES):
            last = archived + len(waiting)
            pointer = directory.write(f"{archived + 1:012}-{last:012}", ".ndjson", b"\n".join([*waiting, b""]))
            script_keys = [keys.stream, keys.releases, keys.release_files]
            if ledger.script("archive", script_keys, [archived, last, pointer.encode()])[0] == "stale":
                directory.delete(pointer.name)
                return
            archived, waiting = last, []
            yield
        waiting.append(document)


def _unbroken_run(ledger: Ledger, keys: StreamKeys, after: int) -> Iterator[bytes]:
    """The releases in Redis that follow `after`, up to any gap: another process may have archived some meanwhile."""
    while True:
        with ledger.server.commands() as client:
            entries = client.xrange(keys.releases, f"{after + 1}-0", "+", count=_PAGE)
        for entry, fields in entries:
            after += 1
            if entry != b"%d-0" % after:
                return
            yield fields[b"release"]
        if len(entries) < _PAGE:
            return
