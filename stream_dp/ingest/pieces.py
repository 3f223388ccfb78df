"""What an input is cut into: pieces for the workers, and bodies for the service."""

from __future__ import annotations

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from stream_dp.errors import InputError
from stream_dp.ingest.columns import Columns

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
class Body:
    """One request's worth of a file or table.

    `size` is how many bytes of the source it stands for. A line that the service reports, plus
    `line_offset`, is the line in the source, or its index in `places` if there are any.
    """

    content: bytes
    content_type: str
    size: int
    line_offset: int
    places: Sequence[int] = ()

    def locate(self, line: int) -> int:
        """With `stream.records` the service counts elements, of which there may be more than places."""
        line += self.line_offset
        return self.places[min(line, len(self.places) - 1)] if self.places else line


@dataclass(frozen=True)
class Deferred:
    """A piece. `parse` is a partial of a module's function, so that it can be pickled."""

    source: str
    size: int
    parse: Callable[[], Columns]

    def read(self) -> Columns:
        with blaming(self.source):
            return self.parse()


@dataclass(frozen=True)
class Ready:
    """A piece that is read already, because its cells are Python objects that may not pickle."""

    source: str
    size: int
    columns: Columns

    def read(self) -> Columns:
        return self.columns


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Turn what the system and the libraries raise about unreadable bytes into an InputError."""
    try:
        yield
    except _FAULTS as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{source}: cannot be read: {error.strerror}") from error
        detail = ascii(str(error).partition("\n")[0][:160])[1:-1]
        raise InputError(f"{source}: is damaged, cut short or in another format ({detail})") from error
