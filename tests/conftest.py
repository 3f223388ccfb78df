import logging
import os
import shutil
import signal
import socket
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from stream_dp.cli.main import main
from stream_dp.engine.cluster.runtime import ray_session
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support.processes import RedisProcess
from tests.support.s3 import S3Process

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def _own_state_directory(tmp_path_factory):
    """For fixtures that outlast a test, which are set up before `_own_environment`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
        yield


@pytest.fixture(scope="session")
def _dead_end():
    """The URL of a port of our own that takes no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory, _dead_end):
    """No test sees the user's ledger, tokens, service or cloud account."""
    for name in [name for name in os.environ if name.startswith(("STREAM_DP_", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", _dead_end)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))


@pytest.fixture(scope="session")
def tool():
    """The path of a program that a test needs. Without it the test is skipped, except in CI."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def redis(tmp_path):
    """A real, durable, empty Redis."""
    with RedisProcess(tmp_path / "redis-data") as process:
        yield process


@pytest.fixture
def ledger(redis):
    server = Server(redis.url)
    yield Ledger(server)
    server.close()


@pytest.fixture(scope="session")
def s3_server(tool, tmp_path_factory):
    for name in ("minio", "unshare", "ip"):
        tool(name)
    with S3Process(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URL of an empty bucket on a real S3 server. The `AWS_*` variables lead to it."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server.new_bucket()


@pytest.fixture(scope="module")
def ray():
    """One local Ray for a file's tests. Code that would start its own uses this one."""
    with ray_session(None):
        yield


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
