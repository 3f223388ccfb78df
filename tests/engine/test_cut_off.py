"""The operator is told when fixed bounds cut off more than a tenth of a metric's events."""

import pytest

import stream_dp
from tests.support.services import events
from tests.support.specs import document

NUMBER = {"value": "x", "range": [0, 1]}
KEYS = {"by": ["key"], "keys": {"key": [0, 1, 2, 3]}}


def told(caplog):
    return [message for message in caplog.messages if "cut off" in message]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({}, 'cut off 75% of the events, which its intervals do not show. Set bounds = "auto", or raise max_keys or'),
        ({"stats": ["sum"], "max_events": 3, **NUMBER}, "cut off 25% of the events"),
        ({"max_events": 4, "max_windows": 1}, "cut off 50% of the events"),
        ({"max_events": 2, "cumulative": True}, "75% of the events, which its intervals do not show. Raise max_keys"),
        ({"stats": ["users"], **KEYS}, "cut off 50% of the users of its keys"),
        ({"max_events": 4}, None),
        ({"stats": ["users"]}, None),
        ({"stats": ["mean"], "per_user": "max", **NUMBER}, None),
    ],
)
def test_run_says_once_what_was_cut_off(caplog, table, said):
    days = ["2024-01-01", "2024-01-02"]
    rows = [{"user": user, "time": day, "key": key, "x": 1} for user in range(9) for day in days for key in range(4)]
    stream_dp.run(document(**table), rows, start=days[0], end="2024-01-03", state="memory", ray="none")
    assert [said in message for message in told(caplog)] == ([True] if said else [])


def test_serve_says_so_too_but_not_in_every_window(site, caplog):
    with site.serve() as served:
        served.send([event | {"user": "one"} for at in (5, 15) for event in events(4000, at=at)])
        site.seconds = 30
        served.releases(3)
    assert len(told(caplog)) == 1
