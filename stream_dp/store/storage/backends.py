"""A folder and an S3 bucket, behind the few calls that storage needs. Each raises only `OSError`."""

from __future__ import annotations

import contextlib
import os
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from stream_dp.filesystem import is_s3, path_of
from stream_dp.s3.clients import arrow_filesystem, boto_client
from stream_dp.s3.erasing import erase


class Backend(Protocol):
    """Names are relative, with `/` between their parts."""

    def write(self, name: str, data: memoryview, private: bool, inside: str | None = None) -> None:
        """Returns once the file would outlast a loss of power.

        Missing folders are made, but `inside` must be there already. The empty name stands for the root.
        """

    def read(self, name: str) -> bytes: ...

    def exists(self, name: str) -> bool: ...

    def names_in(self, folder: str) -> list[str]: ...

    def delete(self, name: str) -> None:
        """Leaves no older version of the file behind."""


def open_backend(location: str) -> Backend:
    return Bucket(location) if is_s3(location) else Folder(Path(location))


class Folder:
    """Uses the operating system's own calls, since pyarrow's neither sync a file nor set its mode."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def write(self, name: str, data: memoryview, private: bool, inside: str | None = None) -> None:
        path = self._root / name
        self._make(path.parent, private, None if inside is None else self._root / inside)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600 if private else 0o666)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        sync_folder(path.parent)

    def _make(self, folder: Path, private: bool, inside: Path | None) -> None:
        if folder != inside and not folder.is_dir():
            self._make(folder.parent, private, inside)
            folder.mkdir(0o700 if private and self._root in folder.parents else 0o777, exist_ok=True)
            sync_folder(folder.parent)

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def exists(self, name: str) -> bool:
        return (self._root / name).exists()

    def names_in(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return [path.name for path in (self._root / folder).iterdir()]
        return []

    def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Bucket:
    """Who may read what is left to the bucket's policy. The server is first reached by the first call."""

    def __init__(self, url: str) -> None:
        self._root = path_of(url)
        self._bucket = self._root.partition("/")[0]

    @cached_property
    def _filesystem(self) -> Any:
        return arrow_filesystem(self._bucket)

    @cached_property
    def _client(self) -> Any:
        return boto_client(self._bucket)

    def write(self, name: str, data: memoryview, private: bool, inside: str | None = None) -> None:
        with self._filesystem.open_output_stream(f"{self._root}/{name}", compression=None) as file:
            file.write(data)

    def read(self, name: str) -> bytes:
        with self._filesystem.open_input_file(f"{self._root}/{name}") as file:
            data: bytes = file.read()
        return data

    def exists(self, name: str) -> bool:
        return bool(self._filesystem.get_file_info(f"{self._root}/{name}").is_file)

    def names_in(self, folder: str) -> list[str]:
        from pyarrow.fs import FileSelector

        found = self._filesystem.get_file_info(FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        return [entry.base_name for entry in found if entry.is_file]

    def delete(self, name: str) -> None:
        erase(self._client, self._bucket, f"{self._root}/{name}".partition("/")[2])
