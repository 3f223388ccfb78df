import json
from pathlib import Path

import pytest

from tests.support.postgres import PostgresProcess, initdb_path
from tests.support.specs import write_spec


@pytest.fixture(scope="session")
def postgres(tool):
    with PostgresProcess(tool(initdb_path())) as server:
        yield server


@pytest.fixture
def destination(request, tmp_path):
    """An empty destination of the kind that the test is parametrised with."""
    return {
        "folder": lambda: str(tmp_path / "out"),
        "s3": lambda: request.getfixturevalue("s3") + "/out",
        "sqlite": lambda: f"sqlite:///{tmp_path}/out.db",
        "postgres": lambda: request.getfixturevalue("postgres").new_database(),
    }[request.param]()


@pytest.fixture
def release(cli, redis, monkeypatch):
    """Has `run` release days of January 2024 into the ledger that commands use, and returns the releases' JSON."""
    monkeypatch.setenv("STREAM_DP_REDIS", redis.url)

    def run(first, last, *more, **spec):
        write_spec("spec.toml", **spec)
        Path("events.ndjson").write_text('{"user": "ann", "time": "2024-01-01T10:00:00Z", "v": 3}\n')
        days = ["--from", f"2024-01-{first:02}", "--to", f"2024-01-{last + 1:02}"]
        options = ["--ray", "none", "--new-budget", "--allow-empty", "--skip-bad-rows", "--format", "jsonl"]
        result = cli("run", "spec.toml", "events.ndjson", *days, *options, *more)
        assert result.code in (0, 3), result.err
        return [json.loads(line) for line in result.out.splitlines()]

    return run
