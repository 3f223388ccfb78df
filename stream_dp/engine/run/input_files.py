"""A run's files as work for its shards. Shards that see the same files read them, and others are sent the rows."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from stream_dp.errors import StreamDPError
from stream_dp.ingest.formats import parquet
from stream_dp.ingest.pieces import Piece, blaming
from stream_dp.ingest.s3 import S3File
from stream_dp.ingest.sources.inputs import file_pieces, pieces_elsewhere
from stream_dp.ingest.streams import STANDARD_INPUT, File, version_of
from stream_dp.ingest.wanted import Wanted
from stream_dp.s3.clients import configured_endpoint
from stream_dp.store.ledger.reach import Elsewhere, is_local_only, network_identity

# One shard reads a whole file of up to so many times an even share of the input. A larger one would hold up the run.
# Parquet can be dealt out by its footer alone, which spreads the work more evenly, so only its small files go whole.
_MOST_SHARES, _MOST_SHARES_OF_PARQUET = 1.5, 0.125
# Shards at the same endpoint see the same objects. So many of a bucket's are tried, to see whether their keys will do.
_OBJECTS_TRIED = 16


@dataclass(frozen=True)
class WholeFile:
    """One shard opens it, and reads a piece at each call. `number` is its place among the run's files."""

    number: int
    pieces: Callable[[], Iterator[Piece]]


Work = Piece | WholeFile


class InputFiles:
    """`is_local` says that the shards are known to be on this machine."""

    def __init__(self, paths: Sequence[File], wanted: Wanted, is_local: bool, required: bool) -> None:
        self._paths, self._wanted, self._is_local, self._required = paths, wanted, is_local, required
        # Plain files can be read twice, so they can be checked before it is known what the shards see.
        self.may_be_shared = not is_local and all(map(_is_plain, paths))

    def __iter__(self) -> Iterator[Piece]:
        """If the files `may_be_shared`, these pieces are only for checking. Give the shards `work_for` them."""
        for path in self._paths:
            # A Ray that the command starts has a home folder of its own, which lacks the keys that an AWS login caches.
            is_seen = self.may_be_shared or (self._is_local and isinstance(path, Path))
            yield from self._pieces(path, portable=not is_seen)

    def work_for(self, on_each_shard: Elsewhere, shards: int) -> Iterator[Work]:
        files = [path.resolve() for path in self._paths if isinstance(path, Path)]
        objects = [path for path in self._paths if isinstance(path, S3File)]
        # The endpoint comes first, so that no node sends a bucket's name to another server.
        sees_objects = not objects or (
            _all_agree(on_each_shard, _endpoint)
            and _all_agree(on_each_shard, partial(_fingerprint, _some_of_each_bucket(objects)))
        )
        sees_files = _all_agree(on_each_shard, partial(_fingerprint, files))
        sizes = [path.stat().st_size if path.is_file() else 0 for path in self._paths]
        share = max(sum(sizes), 1) / shards
        for number, (path, size) in enumerate(zip(self._paths, sizes, strict=True)):
            is_seen = sees_files if isinstance(path, Path) else sees_objects
            if is_seen and _goes_whole(path, size / share):
                yield WholeFile(number, pieces_elsewhere(path, self._wanted, required=self._required))
            else:
                yield from self._pieces(path, portable=not is_seen)

    def _pieces(self, path: File, portable: bool) -> Iterator[Piece]:
        return file_pieces(path, self._wanted, portable=portable, required=self._required)


def _is_plain(path: File) -> bool:
    """Not a pipe, nor a name such as /dev/fd/3, which another process would take for its own."""
    if isinstance(path, S3File):
        return True
    return path != STANDARD_INPUT and path.is_file() and path.resolve().parts[1] != "dev"


def _goes_whole(path: File, shares: float) -> bool:
    if not _MOST_SHARES_OF_PARQUET < shares <= _MOST_SHARES:
        return shares <= _MOST_SHARES
    with blaming(str(path)), path.open("rb") as file:
        return not file.read(4).startswith(parquet.STARTS)


def _all_agree(on_each_shard: Elsewhere, look: Callable[[], object]) -> bool:
    """Whether every shard finds what this process does, and that is not None."""
    own = look()
    return own is not None and set(on_each_shard(look)) == {own}


def _endpoint() -> tuple[str | None, ...]:
    """On another machine, a loopback address would lead to some other server."""
    endpoint = configured_endpoint()
    is_local = endpoint is not None and is_local_only(f"{urlsplit(endpoint).hostname}:")
    return endpoint, *(network_identity() if is_local else ())


def _some_of_each_bucket(objects: Sequence[S3File]) -> list[S3File]:
    by_bucket = defaultdict(list)
    for each in objects:
        by_bucket[each.bucket].append(each)
    return [each for own in by_bucket.values() for each in own[:: math.ceil(len(own) / _OBJECTS_TRIED)]]


def _fingerprint(paths: Sequence[File]) -> bytes | None:
    """Tells these files from others under the same names, such as stale copies. None if one cannot be read."""
    digest = hashlib.sha256()
    try:
        for path in paths:
            if not path.is_file():
                return None
            with path.open("rb") as file:
                # An encrypted object's version can be seen without the right to read it.
                digest.update(version_of(path).encode() + file.read(1))
    except (OSError, StreamDPError):
        return None
    return digest.digest()
