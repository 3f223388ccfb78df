"""When a share ran out, and what a team is told of the others' spending."""

import pytest

from stream_dp.analysis.rollup import RollupChoice
from stream_dp.reports.budgets import budget_statuses
from stream_dp.reports.burn_down import BurnDown
from stream_dp.reports.rollups import stored_rollup
from stream_dp.store.ledger.releases import ReleaseStore
from tests.support.ledgers import Term
from tests.support.specs import make_spec

BOUNDS = {"max_keys": 1, "max_events": 1}


@pytest.mark.parametrize("page", [2, 1000])
def test_a_share_that_is_raised_runs_out_again_at_its_next_withheld_window(ledger, monkeypatch, page):
    monkeypatch.setattr("stream_dp.reports.running_out.PAGE", page)

    def paid_until(share, windows):
        term = Term(ledger, make_spec(budget={"delta": 0}, epsilon=0.125, share=share, **BOUNDS))
        statuses = "".join(status[0] for status in term.statuses(windows))
        return statuses, budget_statuses(ledger)[0]["projected_end"][:10]

    assert paid_until(0.25, range(4)) == ("ppww", "2024-01-03")
    assert paid_until(0.375, [4]) == ("p", "2024-01-06")
    assert paid_until(0.375, [5, 6, 7]) == ("www", "2024-01-06")
    assert paid_until(0.375, [8, 9]) == ("ww", "2024-01-06")


def test_the_streams_that_a_reader_may_not_see_share_one_line_without_names(ledger):
    specs = [make_spec({"m": BOUNDS | {"share": 0.25}}, {"name": name}, {"name": "b"}) for name in ("ours", "x", "y")]
    for spec in specs:
        Term(ledger, spec).statuses(range(2))
    chart = BurnDown(ledger).chart("b", {"ours"})
    assert [line["stream"] for line in chart["metrics"]] == ["ours"]
    assert chart["others"] == [["2024-01-02T00:00:00Z", 0.05], ["2024-01-03T00:00:00Z", 0.1]]


@pytest.mark.parametrize(("start", "first"), [("2023-06-01T05:00", 3), ("2024-01-03", 3), ("2024-01-03T05:00", 4)])
def test_a_trimmed_rollup_takes_the_releases_that_lie_wholly_in_its_range(ledger, start, first):
    Term(ledger, make_spec(**BOUNDS)).statuses(range(2, 7))
    found = stored_rollup(ReleaseStore(ledger, "s"), "m", start, "2024-01-06T12:00", RollupChoice(), trim=True)
    assert (found["start"][:10], found["end"][:10]) == (f"2024-01-0{first}", "2024-01-06")
