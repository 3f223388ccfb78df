"""What an input is cut into."""

from __future__ import annotations

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from stream_dp.errors import BacklogError, InputError, InputTooLargeError
from stream_dp.filesystem import is_s3
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.s3 import unreadable
from stream_dp.ingest.wanted import Wanted
from stream_dp.s3.faults import is_s3_fault

PIECE_BYTES = 4 << 20

_FAULTS = (
    OSError,
    EOFError,
    UnicodeError,
    NotImplementedError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


@dataclass(frozen=True)
class Piece:
    """A part of an input that can be pickled, and read apart from the rest in another process.

    `source` names the input in messages, and `size` is how many of its bytes the piece stands for.
    """

    source: str
    size: int
    find_cells: Callable[[Wanted], RawRows]
    from_folders: Mapping[str, str | None] = field(default_factory=dict)

    def rows(self, wanted: Wanted) -> RawRows:
        with blaming(self.source):
            return replace(self.find_cells(wanted), from_folders=self.from_folders)


def held(rows: RawRows, found_for: Wanted, wanted: Wanted) -> RawRows:
    """`find_cells` for a piece that holds only the columns that were wanted when it was cut."""
    if added := set(wanted.fields) - set(found_for.fields):
        raise InputError(f"the stream has begun to read the field {min(added)!r}: send the remaining rows again")
    return rows


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Turn what the system and the libraries raise about unreadable bytes into an InputError."""
    try:
        yield
    except pa.ArrowMemoryError as error:
        if source == "request body":
            # A body's size is known to be within its allowance, so its sender must try again, and not drop it.
            raise BacklogError("the service is short of memory; try again") from error
        raise InputTooLargeError(f"{source}: needs more memory than there is, or is damaged") from error
    except _FAULTS as error:
        # zipfile puts its own error in the place of a read that failed.
        for fault in (error, error.__context__):
            if is_s3(source) and isinstance(fault, Exception) and is_s3_fault(fault):
                raise unreadable(source, fault) from error
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{source}: cannot be read: {error.strerror}") from error
        detail = ascii(str(error).partition("\n")[0][:160])[1:-1]
        raise InputError(f"{source}: is damaged, cut short or in another format ({detail})") from error
