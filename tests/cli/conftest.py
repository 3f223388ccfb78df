import logging
import signal
import sys
from dataclasses import dataclass

import pytest

from stream_dp.cli.main import main


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The program's real entry point, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("stream_dp")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def invoke(*args):
        monkeypatch.setattr(sys, "argv", ["stream-dp", *map(str, args)])
        with pytest.raises(SystemExit) as end:
            main()
        return Result(end.value.code, *capsys.readouterr())

    return invoke
