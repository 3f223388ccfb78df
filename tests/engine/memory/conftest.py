import os
from pathlib import Path

import pytest

from stream_dp.engine.memory import windows
from stream_dp.engine.memory.limit import MemoryLimit
from stream_dp.engine.memory.spill_file import SpillFile
from stream_dp.engine.run import file_shard, file_shards


class Squeeze:
    """Gives each shard so many bytes, and notes the type of all that goes to disk."""

    def __init__(self, monkeypatch, folder):
        self._monkeypatch, self.folder, self.spilled = monkeypatch, folder, []
        write = SpillFile._write
        monkeypatch.setattr(SpillFile, "_write", lambda *args: (write(*args), self.spilled.append(type(args[1])))[0])
        monkeypatch.setenv("TMPDIR", str(folder))

    def __call__(self, size, for_keys=1000):
        self._monkeypatch.setattr(MemoryLimit, "bytes_a_shard", lambda limit: size)
        self._monkeypatch.setattr(file_shard, "WAITING_NUMBERS", 0)
        self._monkeypatch.setattr(windows, "_BLOCK_STEPS", 2)
        self._monkeypatch.setattr(file_shards, "_ROOM_FOR_KEYS", for_keys)

    @property
    def kinds(self):
        return {kind.__name__ for kind in self.spilled}

    def open_files(self, process="self"):
        return [each for each in Path(f"/proc/{process}/fd").iterdir() if str(self.folder) in os.path.realpath(each)]


@pytest.fixture
def squeeze(monkeypatch, tmp_path):
    (folder := tmp_path / "spill").mkdir()
    return Squeeze(monkeypatch, folder)
