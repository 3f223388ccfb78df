"""A journal's records, as files. A file lives as long as the field of the journal that points to it.

Fields are deleted in several ways: by a snapshot, with a period's last release, with their metric. So files are
swept by comparing them with Redis, which also covers a crash between the two deletions.
"""

from __future__ import annotations

import re

from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.storage.files import Pointer, Storage

_NAME = re.compile(r"(?P<epoch>\d+)\.(?P<sequence>\d+)\.(?P<period>-?\d+)\.(?P<metric>.+)\.\w+\.msgpack\.zst")


def field_of(file_name: str) -> str:
    """The field of a journal that holds a file's pointer."""
    return f"file:{file_name}"


def write_record(
    ledger: Ledger, storage: Storage, stream: str, epoch: int, metric: str, period: int, data: bytes
) -> Pointer:
    """The file's name says which journal will point to it, and during which term and release it was written."""
    sequence = ledger.read([StreamKeys(stream).stream])[0].get("sequence", 0)
    return storage.journals(stream).write(f"{epoch}.{sequence}.{period}.{metric}", ".msgpack", data)


def sweep_journal_files(ledger: Ledger, storage: Storage, stream: str) -> None:
    """Any process may do this at any time.

    A file without a field may be about to get one, but only until its term or its release is over. That is read
    first and the fields second, so that a file is never judged by fields from before it was staged.
    """
    keys, directory = StreamKeys(stream), storage.journals(stream)
    files = list(filter(None, map(_NAME.fullmatch, directory.names())))
    [stored] = ledger.read([keys.stream])
    now = int(stored.get("epoch", 0)), int(stored.get("sequence", 0))
    settled = [file for file in files if (int(file["epoch"]), int(file["sequence"])) < now]
    with ledger.server.commands() as client:
        pipeline = client.pipeline(transaction=False)
        for file in settled:
            pipeline.hexists(keys.journal(file["metric"], int(file["period"])), field_of(file.string))
        in_use = pipeline.execute()
    # A ledger that was wiped a moment ago would seem to use nothing.
    ledger.read([])
    for file, used in zip(settled, in_use, strict=True):
        if not used:
            directory.delete(file.string)
