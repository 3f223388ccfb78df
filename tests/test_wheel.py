import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_and_runs_the_demo_with_no_redis_on_the_path(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        sources = {path for path in (ROOT / "stream_dp").rglob("*.*") if "__pycache__" not in path.parts}
        assert {str(path.relative_to(ROOT)) for path in sources} <= set(wheel.namelist())

    program = "import stream_dp.cli.main as m; print(m.__file__); m.main()"
    environment = os.environ | {"PATH": str(tmp_path), "PYTHONPATH": str(tmp_path / "site")}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "timeout": 300}
    result = subprocess.run([sys.executable, "-c", program, "demo"], **options)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(tmp_path / "site"))
    assert "no redis-server on PATH" in result.stderr
    assert "withheld" in result.stdout
