"""Parquet, in a folder or on S3: `STREAM/METRIC/SEQUENCE.parquet`.

Each release is one file, which appears whole and after all earlier ones. So the highest number is the position, and
a release that is written again only replaces itself.

Readers join a folder's files by the names of their columns, so a name must keep its kind through amendments. Each file
notes the kind of every column that its folder has had.
"""

from __future__ import annotations

import errno
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector

from stream_dp.errors import ServiceError, UnavailableError, UsageError
from stream_dp.export.rows import kind_of, rows_of, withheld_row, without_clashes
from stream_dp.export.target import Item, Position
from stream_dp.export.whole_file import PARTIAL, write_whole
from stream_dp.filesystem import is_s3, open_filesystem, path_of
from stream_dp.release import Release
from stream_dp.s3.faults import is_refusal

_WITHHELD = "_withheld"
_DIGEST = b"stream-dp.digest"
_KINDS = b"stream-dp.columns"
_FOLDER = re.compile(r"\w[\w.-]*")
_FILE = re.compile(r"\d{12}\.parquet")


class ParquetTarget:
    def __init__(self, location: str, name: str) -> None:
        self._location = location
        self._is_s3, self._folder = is_s3(location), f"{path_of(location)}/{name}"
        self._shown = f"{location.rstrip('/')}/{name}"
        # For each metric: the files that were there when the position was read, and the kinds of their columns.
        self._files: dict[str, list[str]] = {}
        self._kinds: dict[str, dict[str, str]] = {}

    @cached_property
    def _filesystem(self) -> Any:
        return open_filesystem(self._location)[0]

    def position(self) -> Position | None:
        with self._faults():
            found = self._filesystem.get_file_info(FileSelector(self._folder, allow_not_found=True, recursive=True))
            for left_over in (file for file in found if file.base_name.startswith(PARTIAL)):
                with suppress(FileNotFoundError):
                    self._filesystem.delete_file(left_over.path)
            # An upload that is interrupted before its first byte leaves an empty object.
            files = [file for file in found if _FILE.fullmatch(file.base_name) and file.size]
            files.sort(key=lambda file: file.base_name)
            self._files, self._kinds = {}, {}
            for file in files:
                self._files.setdefault(file.path.split("/")[-2], []).append(file.path)
            if not files:
                return None
            digest = (self._schema(files[-1].path).metadata or {}).get(_DIGEST, b"")
        return Position(int(files[-1].base_name.partition(".")[0]), digest.decode())

    def write(self, items: Sequence[Item]) -> None:
        for item in items:
            release = item.release
            if release.metric == _WITHHELD or not _FOLDER.fullmatch(release.metric):
                raise UsageError(f"a metric named {release.metric[:64]!r} cannot have a folder; export it to SQL")
            with self._faults():
                if release.status == "published":
                    folder, kinds = release.metric, self._kinds_so_far(release)
                    table, notes = without_clashes(rows_of(release), kinds), {_KINDS: json.dumps(kinds)}
                else:
                    folder, table, notes = _WITHHELD, withheld_row(release), {}
                table = table.replace_schema_metadata({_DIGEST: item.position.digest, **notes})
                pq.write_table(table, content := pa.BufferOutputStream(), compression="zstd")
                self._put(f"{self._folder}/{folder}/{release.sequence:012}.parquet", memoryview(content.getvalue()))

    def _kinds_so_far(self, release: Release) -> dict[str, str]:
        if release.metric not in self._kinds:
            kinds: dict[str, str] = {}
            for path in reversed(self._files.get(release.metric, ())):
                schema = self._schema(path)
                noted = (schema.metadata or {}).get(_KINDS)
                kinds |= json.loads(noted) if noted else {field.name.lower(): kind_of(field.type) for field in schema}
                # Earlier versions left no note. Without an amendment, any one of their files has all the columns.
                if noted or release.revision == 1:
                    break
            self._kinds[release.metric] = kinds
        return self._kinds[release.metric]

    def _schema(self, path: str) -> pa.Schema:
        try:
            return pq.read_schema(path, filesystem=self._filesystem)
        except pa.ArrowInvalid:
            raise ServiceError(
                f"{path} is damaged; remove it and any later files, and they are exported again"
            ) from None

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
            lasting = is_refusal(error) or error.errno in (errno.EACCES, errno.EROFS, errno.EEXIST, errno.ENOTDIR)
            kind = ServiceError if lasting else UnavailableError
            raise kind(f"{self._shown} cannot be written: {error.strerror or str(error)[:300]}") from None
