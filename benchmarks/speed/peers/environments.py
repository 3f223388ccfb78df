"""Runs a peer in an environment of its own, which is made on first use. OpenDP pins an older polars."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from benchmarks.speed.workload import WORK, Workload

PACKAGES = {
    "duckdb": ["duckdb==2.0.1"],
    "opendp": ["opendp[polars]==0.16.0"],
    "pipeline_dp": ["pipeline-dp==0.3.1", "pyarrow"],
}


def peer_seconds(name: str, workload: Workload) -> float:
    folder = WORK / name
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        print(f"installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES[name]], check=True)
        (folder / "ready").touch()
    command = [python, Path(__file__).with_name("query.py"), name, workload.parquet(), str(workload.keys)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
