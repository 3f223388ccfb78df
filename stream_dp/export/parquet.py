"""Parquet, in a folder or on S3: `STREAM/METRIC/SEQUENCE.parquet`.

Each release is one file, which appears whole and after all earlier ones. So the highest number is the position, and
a release that is written again only replaces itself.
"""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector

from stream_dp.errors import ServiceError, UnavailableError, UsageError
from stream_dp.export.rows import rows_of, withheld_row
from stream_dp.export.target import Item, Position
from stream_dp.export.whole_file import PARTIAL, write_whole
from stream_dp.filesystem import is_s3, open_filesystem

_WITHHELD = "_withheld"
_DIGEST = b"stream-dp.digest"
_FOLDER = re.compile(r"\w[\w.-]*")
_FILE = re.compile(r"\d{12}\.parquet")


class ParquetTarget:
    def __init__(self, location: str, name: str) -> None:
        self._filesystem, root = open_filesystem(location)
        self._is_s3, self._folder = is_s3(location), f"{root}/{name}"
        self._shown = f"{location.rstrip('/')}/{name}"

    def position(self) -> Position | None:
        with self._faults():
            found = self._filesystem.get_file_info(FileSelector(self._folder, allow_not_found=True, recursive=True))
            for left_over in (file for file in found if file.base_name.startswith(PARTIAL)):
                with suppress(FileNotFoundError):
                    self._filesystem.delete_file(left_over.path)
            # An upload that is interrupted before its first byte leaves an empty object.
            files = [file for file in found if _FILE.fullmatch(file.base_name) and file.size]
            if not files:
                return None
            last = max(files, key=lambda file: file.base_name)
            try:
                digest = (pq.read_schema(last.path, filesystem=self._filesystem).metadata or {}).get(_DIGEST, b"")
            except pa.ArrowInvalid:
                raise ServiceError(f"{last.path} is damaged; remove it, and it is exported again") from None
        return Position(int(last.base_name.partition(".")[0]), digest.decode())

    def write(self, items: Sequence[Item]) -> None:
        for item in items:
            release = item.release
            if release.metric == _WITHHELD or not _FOLDER.fullmatch(release.metric):
                raise UsageError(f"a metric named {release.metric[:64]!r} cannot have a folder; export it to SQL")
            published = release.status == "published"
            table, content = rows_of(release) if published else withheld_row(release), pa.BufferOutputStream()
            pq.write_table(table.replace_schema_metadata({_DIGEST: item.position.digest}), content, compression="zstd")
            path = f"{self._folder}/{release.metric if published else _WITHHELD}/{release.sequence:012}.parquet"
            with self._faults():
                self._put(path, memoryview(content.getvalue()))

    def _put(self, path: str, content: memoryview) -> None:
        if self._is_s3:
            with self._filesystem.open_output_stream(path, compression=None) as upload:
                upload.write(content)
        else:
            write_whole(Path(path), content)

    def start_over(self) -> str:
        return f"remove {self._shown}"

    def close(self) -> None:
        pass

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            lasting = error.errno in (errno.EACCES, errno.EROFS, errno.EEXIST, errno.ENOTDIR)
            kind = ServiceError if lasting else UnavailableError
            raise kind(f"{self._shown} cannot be written: {error.strerror or str(error)[:300]}") from None
