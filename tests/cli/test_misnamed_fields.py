"""A field or a value that the spec spells wrongly is named, and never silently matches nothing."""

import json
from pathlib import Path

import pytest

from tests.support.specs import write_spec

ROW = {"user": "u", "isBot": True, "ctx": [{"bot": True}], "os": "iOS", "status": "500.0"}


def run(cli, day, *more):
    Path("in.ndjson").write_text(json.dumps(ROW | {"time": f"2024-01-0{day}"}))
    days = ["--from", f"2024-01-0{day}", "--to", f"2024-01-0{day + 1}"]
    return cli("run", "spec.toml", "in.ndjson", *days, "--state", "state", *more)


@pytest.mark.parametrize(("field", "meant"), [("is_bot", "'isBot'"), ("ctx.bot", "'ctx[1].bot'")])
def test_a_field_that_no_row_has_stops_a_first_run_and_is_a_warning_later(cli, field, meant):
    write_spec("spec.toml", where=f"{field} is not true")
    message = f"no row has the field '{field}': did you mean {meant}?"
    first = run(cli, 1)
    assert (first.code, message in first.err, first.out) == (2, True, "")
    assert run(cli, 1, "--allow-empty").code == 0
    later = run(cli, 2)
    # An unattended run quotes nothing from the input, where a field's name may be a user's text.
    assert (later.code, f"no row has the field '{field}'" in later.err, meant in later.err) == (0, True, False)


@pytest.mark.parametrize(
    ("where", "told"),
    [
        ({"os": ["ios"]}, "'iOS' where the spec lists 'ios'"),
        ("os in ('ios', 'android')", "'iOS' where the spec lists 'ios'"),
        ("status = '500'", "'500.0' where the spec lists '500'"),
    ],
)
def test_a_near_miss_is_reported_for_both_forms_of_where(cli, where, told):
    write_spec("spec.toml", where=where)
    assert told in run(cli, 1).err
