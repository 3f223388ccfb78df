"""The pieces of a run's files. Shards that see the same files read Parquet by themselves, and others are sent rows."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.sources.inputs import file_pieces
from stream_dp.ingest.streams import STANDARD_INPUT, File
from stream_dp.ingest.wanted import Wanted
from stream_dp.store.ledger.reach import Elsewhere

# A Parquet file ends in its footer, which says where each part lies and what it holds.
_TAIL_BYTES = 2**16


class InputFiles:
    """`are_shared` says that every shard is known to see them."""

    def __init__(self, paths: Sequence[File], wanted: Wanted, are_shared: bool, required: bool) -> None:
        self._paths, self._wanted, self._are_shared, self._required = paths, wanted, are_shared, required

    def __iter__(self) -> Iterator[Piece]:
        for path in self._paths:
            yield from file_pieces(path, self._wanted, portable=not self._are_shared, required=self._required)

    def turn_out_shared(self, on_each_shard: Elsewhere) -> bool:
        """Ask the shards, unless it is known. After a yes, iterate afresh: these files can be read twice."""
        paths = [path.resolve() for path in self._paths if isinstance(path, Path) and path != STANDARD_INPUT]
        if self._are_shared or len(paths) < len(self._paths) or (own := _fingerprint(paths)) is None:
            return False
        self._are_shared = set(on_each_shard(partial(_fingerprint, paths))) == {own}
        return self._are_shared


def _fingerprint(paths: Sequence[Path]) -> bytes | None:
    """Tells these files from others under the same names, such as stale copies. None unless all are plain files."""
    digest = hashlib.sha256()
    try:
        for path in paths:
            # Another process would take /dev/stdin or /dev/fd/3 for its own.
            if not path.is_file() or path.parts[1] == "dev":
                return None
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                file.seek(max(status.st_size - _TAIL_BYTES, 0))
                digest.update(b"%d %d %b" % (status.st_size, status.st_mtime_ns, file.read(_TAIL_BYTES)))
    except OSError:
        return None
    return digest.digest()
