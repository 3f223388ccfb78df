import os
import subprocess
import sys

import pytest

from tests.support.processes import stream_dp
from tests.support.specs import write_spec

NOTICE = "compiling for this processor"


@pytest.mark.long
def test_a_run_says_once_that_it_compiles_and_after_precompiling_has_nothing_to_compile(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    rows = "".join(f"user-{user},2024-01-01T10:00:00Z,a,1\n" for user in range(200))
    (tmp_path / "events.csv").write_text("user,time,k,x\n" + rows)

    def run(state, metrics):
        write_spec(tmp_path / "spec.toml", metrics)
        options = ["--from", "2024-01-01", "--to", "2024-01-02", "--state", state, "--new-budget"]
        result = stream_dp("run", "spec.toml", "events.csv", *options, cwd=tmp_path, env=env)
        assert result.returncode == 0, result.stderr
        return result.stderr

    assert run("cold", {"m": {}}).count(NOTICE) == 1
    subprocess.run([sys.executable, "-m", "stream_dp.engine.precompile"], env=env, check=True)
    means = {"value": "x", "range": [0, 9], "stats": ["count", "mean"], "bounds": "auto"}
    levels = {"stats": ["users", "median"], "by": ["k"], "keys": {"k": ["a"]}, "totals": [[]]}
    rolling = means | levels | {"window": "2d", "every": "1d"}
    assert NOTICE not in run("warm", {"m": means, "n": {"by": ["k"], "discover": True}, "o": rolling})
