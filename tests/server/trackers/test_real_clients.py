"""Runs `real_clients.py` in a network namespace, since a vendor's client that is misled sends to its vendor."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

HERE = Path(__file__).parent


def test_the_vendors_own_clients_work_with_no_way_out(tool):
    for name in ("unshare", "ip", "node", "chromium"):
        tool(name)
    if not (HERE / "clients/.python").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"run {HERE}/clients/install.sh first")
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*unshare, *inside, sys.executable, "-m", "pytest", "-q", HERE / "real_clients.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "skipped" in done.stdout.splitlines()[-1]) == (0, False), done.stdout + done.stderr
