import io
import json
import os
import pty
import subprocess
from pathlib import Path

import pyarrow.parquet as pq

from tests.export.rows import expected
from tests.support.processes import PROGRAM
from tests.support.specs import write_spec

RUN = ["run", "spec.toml", "events.csv", "--from", "2024-01-01", "--to", "2024-01-11", "--state", "state"]
RUN += ["--ray", "none", "--allow-empty", "--format"]
SUM = {"value": "v", "range": [0, 1], "stats": ["sum"]}


def test_run_writes_all_metrics_as_one_parquet_table(cli):
    metrics = {
        "cells": SUM | {"by": ["zip"], "keys": {"zip": ["007"]}, "totals": [[]]},
        "greedy": {"by": ["status"], "keys": {"status": ["200"]}, "epsilon": 0.4, "delta": 1e-7},
        "vectors": {"value": "w", "dimensions": 2, "max_norm": 1, "stats": ["sum"]},
    }
    write_spec("spec.toml", metrics)
    Path("events.csv").write_text('user,time,zip,status,v,w\nann,2024-01-01T10:00:00Z,007,200,1,"[0,1]"\n')
    documents = list(map(json.loads, cli(*RUN, "jsonl").out.splitlines()))
    result = subprocess.run([*PROGRAM, *RUN, "parquet"], capture_output=True, timeout=120)
    assert result.returncode == 3
    rows = pq.read_table(io.BytesIO(result.stdout)).to_pylist()

    def of(metric, status="published"):
        return [row for row in rows if (row["metric"], row["status"]) == (metric, status)]

    wanted = expected(documents, "cells")
    assert [{name: row[name] for name in wanted[0]} for row in of("cells")] == wanted
    assert [row["sum_list"] for row in of("vectors")] == [row["sum"] for row in expected(documents, "vectors")]
    assert {row["key_status"] for row in of("greedy")} == {"200"}
    kept_back = [(each["sequence"], each["reason"], None) for each in documents if each["status"] == "withheld"]
    assert [(row["sequence"], row["reason"], row["count"]) for row in of("greedy", "withheld")] == kept_back != []


def test_parquet_for_a_terminal_is_refused_before_anything_is_spent(cli):
    write_spec("spec.toml")
    Path("events.csv").write_text("user,time\n")
    terminal = pty.openpty()
    result = subprocess.run([*PROGRAM, *RUN, "parquet"], stdout=terminal[1], stderr=subprocess.PIPE, timeout=120)
    for end in terminal:
        os.close(end)
    assert (result.returncode, b"> releases.parquet" in result.stderr, Path("state").exists()) == (2, True, False)
