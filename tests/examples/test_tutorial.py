"""The tutorial's commands are run as they stand."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import pytest

from tests.support.processes import ServeProcess

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_tutorial_goes_from_raw_events_to_a_dashboard_and_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "web.toml").write_text(*blocks("docs/tutorial.md", "toml"))
    with ExitStack() as stack:
        for command in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
            if command.startswith("stream-dp serve"):
                service = stack.enter_context(ServeProcess("serve.log", *shlex.split(command)[2:], "--ray", "none"))
                monkeypatch.setenv("STREAM_DP_URL", service.url)
                continue
            done = subprocess.run(command, shell=True, capture_output=True, text=True)
            assert done.returncode == 0, f"{command}: {done.stderr}"
        with httpx.Client(base_url=service.url, trust_env=False) as http:
            assert "<html" in http.get("/").text
            assert http.get("/v1/streams").json()[0]["latest"] >= 56
            admin = {"Authorization": f"Bearer {Path('state/admin-token').read_text().strip()}"}
            rows = http.get("/v1/pipeline", headers=admin).json()[0]["rows"]
    assert sum(each["count"] for each in rows if each["fate"] == "accepted") == 1
    pages = pq.read_table("tables/web/pages").to_pandas()
    # These are dozens of standard deviations above the threshold.
    assert {"/", "/search", "/shoes"} <= set(pages["page"])
    # About 1,600 a day, less what bounding takes. The noise of this mean is under 20.
    assert pages[pages["page"] == "/"]["count"].mean() == pytest.approx(1600, rel=0.4)


def test_the_readmes_spec_is_the_tutorials_first_question():
    [readme], [tutorial] = (blocks(page, "toml") for page in ("README.md", "docs/tutorial.md"))
    assert tutorial.startswith(readme)
