"""The position of a destination that cannot be asked for it, in a local file."""

from __future__ import annotations

import hashlib
from pathlib import Path

import msgspec
import platformdirs

from stream_dp.errors import UsageError
from stream_dp.export.target import Position
from stream_dp.export.whole_file import write_whole


class _Note(msgspec.Struct):
    export: str
    position: Position


class Cursor:
    """The file holds only a digest of the destination, whose URL may have a secret in it."""

    def __init__(self, destination: str, name: str, path: Path | None = None) -> None:
        self._export = f"{name}-{hashlib.sha256(destination.encode(errors='replace')).hexdigest()[:16]}"
        self._path = path or platformdirs.user_state_path("stream-dp-export") / f"{self._export}.json"

    def read(self) -> Position | None:
        try:
            note = msgspec.json.decode(self._path.read_bytes(), type=_Note)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            raise UsageError(f"{self._path} is not an export's cursor; name another file, or remove it") from None
        if note.export != self._export:
            raise UsageError(f"{self._path} is the cursor of another stream or destination; give each its own")
        return note.position

    def write(self, position: Position) -> None:
        write_whole(self._path, msgspec.json.encode(_Note(self._export, position)))

    def start_over(self) -> str:
        return f"remove {self._path}"
