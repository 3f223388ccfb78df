"""Objects in S3 as input files."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from itertools import takewhile
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any, Literal

from stream_dp.errors import InputError, ServiceError, StreamDPError
from stream_dp.filesystem import open_filesystem, path_of
from stream_dp.s3.faults import is_refusal, is_s3_fault

_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class S3File:
    """Has as much of `Path` as the readers and the progress bar use. `key` starts with the bucket.

    `listed_by` is the client that found it. That is never pickled: another process uses its own settings and keys.
    """

    key: str
    size: int = field(compare=False)
    listed_by: Any = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> tuple[type[S3File], tuple[str, int]]:
        return S3File, (self.key, self.size)

    @property
    def filesystem(self) -> Any:
        return self.listed_by or _own_client(self.bucket)

    def __str__(self) -> str:
        return f"s3://{self.key}"

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def bucket(self) -> str:
        return self.key.partition("/")[0]

    def is_file(self) -> bool:
        return True

    def stat(self) -> SimpleNamespace:
        return SimpleNamespace(st_size=self.size)

    def _reaching(self) -> AbstractContextManager[None]:
        return _reaching(str(self) if self.listed_by else f"{self}, on a Ray node with that node's keys")

    def open(self, _mode: Literal["rb"]) -> Any:
        """As a file that can be read in any order."""
        with self._reaching():
            return self.filesystem.open_input_file(self.key)

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, Any]]:
        """The bytes as a stream, and as a file that can be read in any order."""
        # The file comes first, so that its ETag is no newer than anything that is read.
        with self.open("rb") as file:
            with self._reaching():
                stream = self.filesystem.open_input_stream(self.key, compression=None, buffer_size=_BUFFER_BYTES)
            with stream:
                yield stream, file


@cache
def _own_client(bucket: str) -> Any:
    """A shard's, for its one run. Each new client would ask for a role's keys again."""
    return open_filesystem(f"s3://{bucket}")[0]


def object_version(file: Any) -> str:
    """Of an object as it was when it was opened."""
    stated = file.metadata()
    return f"{file.size()} {stated.get('ETag')} {stated.get('Last-Modified')}"


def unreadable(url: str, error: Exception) -> StreamDPError:
    """The error for a request to S3 that failed."""
    if is_s3_fault(error) and not is_refusal(error):
        return ServiceError(f"{url}: S3 did not deliver it: {error}. Check the network and AWS_* variables; try again")
    return InputError(f"{url}: cannot be read: {error}. Check the name, and the AWS_* variables")


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise unreadable(url, error) from None


def objects_at(url: str) -> list[tuple[S3File, Sequence[str]]]:
    """What an object's name, a folder or a glob stands for, each with the parts of its name that `url` left open."""
    from pyarrow.fs import FileSelector, FileType

    path = path_of(url)
    parts = path.split("/")
    fixed = list(takewhile(lambda part: glob.escape(part) == part, parts))
    if not fixed:
        raise InputError(f"{url}: a bucket's name cannot be a glob")
    with _reaching(url):
        filesystem, _ = open_filesystem(url)
        if (info := filesystem.get_file_info(path)).type == FileType.File:
            return [(S3File(path, info.size, filesystem), ())]
        infos = filesystem.get_file_info(FileSelector("/".join(fixed), recursive=True, allow_not_found=True))
    files = sorted((info.path.split("/"), info.size) for info in infos if info.type == FileType.File)
    return [
        (S3File("/".join(key), size, filesystem), [part for part in key[len(fixed) :] if part not in parts])
        for key, size in files
        if _matches(key[len(fixed) :], parts[len(fixed) :])
    ]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """As for local files, a glob that matches a folder takes all that is in it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
