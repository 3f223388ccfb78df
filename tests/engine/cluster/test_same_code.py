"""A Ray node on which another version of stream-dp is installed."""

import shutil
from pathlib import Path

import pytest

import stream_dp
from tests.support import processes
from tests.support.nodes import Nodes
from tests.support.specs import write_spec

pytestmark = pytest.mark.long


def test_serve_and_run_refuse_a_node_of_another_version_and_release_nothing(redis, tmp_path, monkeypatch):
    # The copy is like an earlier version, in that it knows nothing of the check.
    older = shutil.copytree(Path(stream_dp.__file__).parent, tmp_path / "older/stream_dp")
    (older / "engine/cluster/same_code.py").unlink()
    actors = older / "engine/cluster/actors.py"
    actors.write_text(actors.read_text().replace("from stream_dp.engine.cluster import same_code\n", ""))
    monkeypatch.chdir(tmp_path)
    live = write_spec(tmp_path / "live.toml", None, {"grace": "0s"}, {"start": None, "period": "1h"}, window="1s")
    Path("a.csv").write_text("user,time\na,2024-01-01T12:00:00Z\n")
    day = ["--from", "2024-01-01", "--to", "2024-01-02", "--state", "memory"]
    with Nodes(0) as nodes:
        nodes.add(PYTHONPATH=str(older.parent))
        on_ray = ["--ray", nodes.address, "--shards", "1"]
        served = processes.stream_dp("serve", live, "--redis", redis.url, "--new-budget", "--port", "0", *on_ray)
        ran = processes.stream_dp("run", write_spec(tmp_path / "past.toml"), "a.csv", *day, *on_ray)
    for result in (served, ran):
        assert (result.returncode, "has another version of stream-dp" in result.stderr) == (1, True), result.stderr
    assert ran.stdout == ""
    assert not redis.client.exists("stream-dp:stream:s:releases", "stream-dp:stream:s:lease")
