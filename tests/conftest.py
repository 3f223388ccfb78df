import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from stream_dp.engine.cluster.runtime import ray_session
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support.processes import RedisProcess

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    """No test sees the user's ledger, tokens or service."""
    for name in [name for name in os.environ if name.startswith("STREAM_DP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))


@pytest.fixture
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


@pytest.fixture(scope="module")
def ray():
    """One local Ray for a file's tests. Code that would start its own uses this one."""
    with ray_session(None):
        yield
