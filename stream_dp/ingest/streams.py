"""Opens files, pipes and request bodies, and undoes their compression."""

from __future__ import annotations

import bz2
import gzip
import hashlib
import io
import lzma
import os
import select
import stat
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from stream_dp.errors import InputError, UnsupportedFormatError
from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.formats import parquet_layout
from stream_dp.ingest.pieces import PIECE_BYTES, blaming
from stream_dp.ingest.s3 import S3File, object_version

File = Path | S3File

STANDARD_INPUT = Path("-")

_LINGER = 0.1
_SIDECARS = (".csv.metadata", ".txt.metadata", "_$folder$")
_MAX_LAYERS = 3
_TAIL_BYTES = 2**16
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream, mode="rb"),
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd"),
    # A skippable frame, with which pzstd starts.
    b"\x50\x2a\x4d\x18": lambda stream: pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd"),
}
_BY_SUFFIX: dict[str, Callable[[Any], Any]] = {
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
    ".lz4": lambda stream: pa.CompressedInputStream(pa.PythonFile(stream, "r"), "lz4"),
    ".br": lambda stream: pa.CompressedInputStream(pa.PythonFile(stream, "r"), "brotli"),
}
_COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", *_BY_SUFFIX)


class ByteStream:
    """Bytes that are read once, with a look at the first few."""

    closed = False

    def __init__(
        self, read: Callable[[int], bytes], allowance: BodyAllowance | None = None, *, live: bool = False
    ) -> None:
        self._read = read
        self._allowance = allowance
        self._live = live
        self.position = 0
        self.head = b""
        while len(self.head) < 8 and b"\n" not in self.head and (more := self._fetch(4096)):
            self.head += more
        self._unread = self.head

    def _fetch(self, size: int) -> bytes:
        data = self._read(min(size, PIECE_BYTES))
        if self._allowance:
            self._allowance.spend("unpacked", len(data))
        return data

    def read_some(self, size: int) -> bytes:
        """Up to `size` bytes, without waiting long for a pipe that has given some. Empty at the end."""
        data, self._unread = self._unread[:size], self._unread[size:]
        if len(data) < size and not (data and self._live):
            data += self._fetch(size - len(data))
        self.position += len(data)
        return data

    def read(self, size: int = -1) -> bytes:
        parts = []
        left = sys.maxsize if size < 0 else size
        while left and (part := self.read_some(left)):
            parts.append(part)
            left -= len(part)
        return b"".join(parts)

    def close(self) -> None:
        """Arrow calls this. The file belongs to whoever opened it."""


class Progress:
    """Deals out the bytes of a source among the pieces cut from it."""

    def __init__(self, position: Callable[[], int]) -> None:
        self._position = position
        self._reported = 0

    def advance(self) -> int:
        before, self._reported = self._reported, max(self._reported, self._position())
        return self._reported - before


@dataclass(frozen=True)
class Input:
    """One run of bytes in one format. `file` is set if they can be read in any order, `path` if by name.

    `version` is that of the file at `path`, when it was opened.
    """

    name: str
    suffix: str
    stream: ByteStream
    progress: Progress
    file: IO[bytes] | None = None
    path: File | None = None
    allowance: BodyAllowance | None = None
    # The values that the file's folders give, by folded name.
    from_folders: Mapping[str, str | None] = field(default_factory=dict)
    version: str = ""

    def chunks(self) -> Iterator[bytes]:
        return iter(partial(self.stream.read_some, PIECE_BYTES), b"")

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The bytes as a file, for the formats that keep their index at the end."""
        if self.file is not None:
            yield self.file
        elif self.allowance is not None:
            yield io.BytesIO(self.stream.read())
        else:
            with tempfile.TemporaryFile() as copy:
                while data := self.stream.read_some(PIECE_BYTES):
                    copy.write(data)
                yield copy


def version_of(path: File) -> str:
    """Tells a file from others that have had its name."""
    with path.open("rb") as file:
        return object_version(file) if isinstance(path, S3File) else _version_on_disk(file)


def _version_on_disk(file: IO[bytes]) -> str:
    """Its size and time, and a digest of its end, where Parquet says where each part lies and what it holds."""
    status = os.fstat(file.fileno())
    tail = os.pread(file.fileno(), _TAIL_BYTES, max(status.st_size - _TAIL_BYTES, 0))
    return f"{status.st_size} {status.st_mtime_ns} {hashlib.sha256(tail).hexdigest()}"


def check_unchanged(path: File, before: str, after: str) -> None:
    """Of a file that is fetched part by part, and so could be a mix of two versions."""
    if before != after:
        raise InputError(f"{path}: changed while it was being read; try again once it is written")


def is_hidden(name: str) -> bool:
    """Hidden files, and the markers that Spark, Hadoop, Athena and macOS leave beside data."""
    markers = ("_SUCCESS", "_metadata", "_common_metadata", "_temporary", "__MACOSX")
    return name.startswith((".", "_started_", "_committed_")) or name.endswith(_SIDECARS) or name in markers


def file_inputs(path: File, opened_at: Path | None = None) -> Iterator[Input]:
    """`opened_at` is where a file on disk is found, if `path` only gives its name."""
    if isinstance(path, S3File):
        with blaming(str(path)), path.opened() as (content, remote):
            stream = ByteStream(content.read)
            progress = Progress(lambda: stream.position)
            suffix, version = Path(path.name).suffix.lower(), object_version(remote)
            yield from _unpack(Input(str(path), suffix, stream, progress, remote, path, version=version))
            check_unchanged(path, version, version_of(path))
        return
    if path == STANDARD_INPUT:
        with blaming("standard input"):
            yield from _unpack(_piped("standard input", "", sys.stdin.buffer))
        return
    with blaming(str(path)), (opened_at or path).open("rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            stream = ByteStream(file.read)
            progress = Progress(lambda: stream.position)
            # Another process would take /dev/stdin or /dev/fd/3 for its own.
            real = opened_at or path.resolve()
            shared = real if real.is_file() and real.parts[1] != "dev" else None
            version = _version_on_disk(file)
            yield from _unpack(Input(str(path), path.suffix.lower(), stream, progress, file, shared, version=version))
            # Other formats are read in order, so a log may still be growing.
            if stream.head.startswith(parquet_layout.MAGIC):
                check_unchanged(path, version, _version_on_disk(file))
        else:
            yield from _unpack(_piped(str(path), path.suffix.lower(), file))


def body_inputs(body: bytes, limit: int) -> Iterator[Input]:
    allowance = BodyAllowance(limit)
    allowance.spend("sent", len(body))
    file = io.BytesIO(body)
    stream = ByteStream(file.read)
    progress = Progress(lambda: stream.position)
    with blaming("request body"):
        yield from _unpack(Input("request body", "", stream, progress, file, None, allowance))


def _piped(name: str, suffix: str, file: IO[bytes]) -> Input:
    try:
        stream = ByteStream(partial(_read_pipe, file.fileno()), live=True)
    except io.UnsupportedOperation:
        stream = ByteStream(file.read)
    return Input(name, suffix, stream, Progress(lambda: stream.position))


def _read_pipe(descriptor: int, size: int) -> bytes:
    """Wait for the first bytes, then gather more for a moment only."""
    data = bytearray(os.read(descriptor, size))
    deadline = time.monotonic() + _LINGER
    while 0 < len(data) < size and (left := deadline - time.monotonic()) > 0:
        if not select.select([descriptor], [], [], left)[0]:
            break
        if not (more := os.read(descriptor, min(size - len(data), 1 << 16))):
            break
        data += more
    return bytes(data)


def _unpack(outer: Input, layers: int = 0) -> Iterator[Input]:
    head = outer.stream.head
    decompressor = next((opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None)
    # Not in a request's zip: these can take much memory for a few bytes.
    decompressor = decompressor or (None if outer.allowance or not head else _BY_SUFFIX.get(outer.suffix))
    if decompressor is None and not head.startswith(_ZIP):
        yield outer
    elif layers == _MAX_LAYERS:
        raise InputError(f"{outer.name}: is compressed more than {_MAX_LAYERS} times over")
    elif decompressor is None:
        yield from _members(outer, layers)
    else:
        stream = ByteStream(decompressor(outer.stream).read, outer.allowance)
        suffix = Path(outer.name).with_suffix("").suffix if outer.suffix in _COMPRESSED_SUFFIXES else outer.suffix
        yield from _unpack(replace(outer, suffix=suffix.lower(), stream=stream, file=None, path=None), layers + 1)


def _members(outer: Input, layers: int) -> Iterator[Input]:
    with outer.seekable() as file:
        try:
            archive = zipfile.ZipFile(file)
        except ValueError as error:
            raise zipfile.BadZipFile(error) from error
        if {"[Content_Types].xml", "META-INF/manifest.xml"} & set(archive.namelist()):
            raise UnsupportedFormatError(f"{outer.name}: is a spreadsheet or a document: save it as CSV")
        progress = Progress(file.tell) if file is outer.file else outer.progress
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        for member in sorted(members, key=lambda member: member.filename):
            path = PurePosixPath(member.filename)
            if any(map(is_hidden, path.parts)):
                continue
            name = f"{outer.name}/{repr(member.filename[:200])[1:-1]}"
            if member.flag_bits & 1:
                raise InputError(f"{name}: is encrypted: unpack it first")
            # Python puts no bound on what one read of the other methods expands to.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise UnsupportedFormatError(f"{name}: only zip's deflate method is read: unpack it first")
            if member.header_offset < 0 or member.header_offset >= 2**62:
                raise zipfile.BadZipFile("a member is outside the archive")
            with blaming(name), archive.open(member) as content:
                stream = ByteStream(content.read, outer.allowance)
                inner = Input(name, path.suffix.lower(), stream, progress, allowance=outer.allowance)
                yield from _unpack(inner, layers + 1)
