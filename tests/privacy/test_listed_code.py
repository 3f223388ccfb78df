"""The privacy page lists the code that the guarantee rests on, and says how long it is."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "stream_dp"
SECTION = (ROOT / "docs" / "privacy.md").read_text().partition("## The code that it rests on")[2].partition("\n## ")[0]


def listed():
    rows = re.findall(r"^\|.*\| (?:`([\w/]+/)`: )?(`.*`) \|$", SECTION, re.MULTILINE)
    return {SOURCE / folder / name for folder, names in rows for name in re.findall("`(.*?)`", names)}


def lines(paths):
    return sum(len(path.read_text().splitlines()) for path in paths)


def test_every_file_of_the_core_that_has_code_is_listed():
    core = {path for path in (SOURCE / "privacy").rglob("*.py") if re.search("\n(def|class) ", path.read_text())}
    assert core - listed() == set()


def test_the_stated_totals_are_right_to_a_twentieth():
    stated = [int(number.replace(",", "")) for number in re.findall(r"about ([0-9,]+)", SECTION)]
    core = [path for path in listed() if path.is_relative_to(SOURCE / "privacy")]
    assert stated == pytest.approx([lines(listed()), lines(core)], rel=0.05)
