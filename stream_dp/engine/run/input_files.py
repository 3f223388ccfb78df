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
    """`is_local` says that the shards are known to be on this machine."""

    def __init__(self, paths: Sequence[File], wanted: Wanted, is_local: bool, required: bool) -> None:
        self._paths, self._wanted, self._is_local, self._required = paths, wanted, is_local, required
        # Plain files can be read twice, so they can be checked before it is known what the shards see.
        self.may_be_shared = not is_local and all(map(_is_plain, paths))

    def __iter__(self) -> Iterator[Piece]:
        """If the files `may_be_shared`, these pieces are only for checking. Give the shards `pieces_for` them."""
        return self._pieces(portable=not (self._is_local or self.may_be_shared))

    def pieces_for(self, on_each_shard: Elsewhere) -> Iterator[Piece]:
        look = partial(_fingerprint, [path.resolve() for path in self._paths if isinstance(path, Path)])
        own = look()
        return self._pieces(portable=own is None or set(on_each_shard(look)) != {own})

    def _pieces(self, portable: bool) -> Iterator[Piece]:
        for path in self._paths:
            yield from file_pieces(path, self._wanted, portable=portable, required=self._required)


def _is_plain(path: File) -> bool:
    """Not a pipe, nor a name such as /dev/fd/3, which another process would take for its own."""
    return isinstance(path, Path) and path != STANDARD_INPUT and path.is_file() and path.resolve().parts[1] != "dev"


def _fingerprint(paths: Sequence[Path]) -> bytes | None:
    """Tells these files from others under the same names, such as stale copies. None if one cannot be read."""
    digest = hashlib.sha256()
    try:
        for path in paths:
            if not path.is_file():
                return None
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                file.seek(max(status.st_size - _TAIL_BYTES, 0))
                digest.update(b"%d %d %b" % (status.st_size, status.st_mtime_ns, file.read(_TAIL_BYTES)))
    except OSError:
        return None
    return digest.digest()
