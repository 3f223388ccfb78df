"""Funnels and entries, from raw rows to exact totals, against a search through every chain."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp.ingest.events import EventReader
from stream_dp.ingest.report import Report
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.ingest.timing import Admission
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.parts import STEP, parts_of
from stream_dp.privacy.bounding.sightings import Sightings
from stream_dp.privacy.bounding.slices import EVERYONE
from stream_dp.privacy.entries.state import Entries, Moment
from stream_dp.privacy.schedule import Schedule
from tests.support.services import START
from tests.support.specs import make_spec

SECRET, KEYS, DAY = bytes(range(16)), ["b", "a", "ab"], 86_400


def funnel(steps, **more):
    """A row meets step k if its `fits` has the digit k."""
    conditions = [f"fits like '%{step}%'" for step in range(steps)]
    return make_spec(steps=conditions, stats=["funnel"], **{"by": ["k"], "keys": {"k": KEYS}} | more)


def row(time, fits="0", k="a", user="u"):
    return {"user": user, "time": START + time, "fits": f"s{fits}", "k": k}


def exact(spec, *batches, windows=1, shed=False):
    """The totals of each window and level, in steps. After each batch the state is restored from its snapshot."""
    reader, layouts, metric = EventReader(spec, SECRET), layouts_of(spec, SECRET), spec.metrics["m"]
    held, admission = OpenWindows(layouts), Admission(START * 10**9, reader.end)
    for batch in batches:
        for columns in read_pieces(table_pieces(batch, reader.fields.wanted), reader.fields):
            for table in reader.tables(columns, admission, Report()):
                held.add_table(table)
        held.settle()
        if shed:
            held.shed()
        held = OpenWindows(layouts, held.snapshots())
    entries, found = Entries(metric) if metric.entry else None, []
    for window in range(windows):
        if entries:
            entries.take_in(
                Moment.of(Schedule.of(spec, "m"), window),
                map(Sightings.of, held.in_slices("m@entry", window, EVERYONE, 2**30)),
            )
        found.append([each.sums for each in held.totals("m", window, standing_of=entries and entries.standing).levels])
    return found


def best_chain(rows, steps, within):
    """(steps reached, key)."""
    for length in range(steps, 0, -1):
        firsts = [
            (chain[0]["time"], chain[0]["k"])
            for chain in itertools.permutations(rows, length)
            if all(str(step) in each["fits"] for step, each in enumerate(chain))
            and all(one["time"] <= other["time"] for one, other in itertools.pairwise(chain))
            and chain[-1]["time"] - chain[0]["time"] <= within
        ]
        if firsts:
            return length, min(firsts)[1]
    return None


def test_each_user_is_where_a_search_through_every_chain_puts_them():
    random, rows, wanted = np.random.default_rng(1), [], np.zeros((600, len(KEYS), 5), np.int64)
    for user in range(len(wanted)):
        times = random.integers(random.integers(1, 5), size=random.integers(1, 7))
        fits = ["".join(str(step) for step in range(5) if random.random() < 0.5) for _ in times]
        own = [row(int(t), f, str(random.choice(KEYS)), user) for t, f in zip(times, fits, strict=True)]
        rows += own
        if best := best_chain(own, 5, within=2):
            wanted[user, KEYS.index(best[1]), best[0] - 1] = STEP
    spec = funnel(5, within="2s", by=["user", "k"], keys={"user": list(range(len(wanted))), "k": KEYS})
    [[sums]] = exact(spec, rows[1::2], rows[::2])
    assert wanted.sum(axis=(0, 1)).min() > 10 * STEP
    assert np.array_equal(sums.reshape(wanted.shape), wanted)


@pytest.mark.parametrize("rolling", [{}, {"window": "2d", "every": "1d"}])
@pytest.mark.parametrize("shed", [False, True])
@pytest.mark.parametrize(("views", "reached"), [(1000, 2), (1001, 1)])
def test_only_a_users_earliest_thousand_rows_of_a_step_count(views, reached, shed, rolling):
    # Only the last view is near enough to the purchase, and it arrives first.
    rows = [row(views, "1"), *(row(time) for time in reversed(range(views)))]
    [[sums]] = exact(funnel(2, within="1s", **rolling), rows[:600], rows[600:], shed=shed)
    assert sums[KEYS.index("a")].tolist() == [STEP * (reached == 1), STEP * (reached == 2)]


@pytest.mark.parametrize("metric", [{"steps": ["k <> ''", "k = 'b'"], "stats": ["funnel"]}, {"entry": {}}])
def test_one_user_with_endless_rows_and_keys_is_shed_to_a_bounded_size(metric):
    spec = make_spec(**metric, by=["entry.k" if "entry" in metric else "k"], discover=True)
    reader, held = EventReader(spec, SECRET), OpenWindows(layouts_of(spec, SECRET))
    flood = [row(time, k=f"{time:064}") for time in range(20_000)]
    for columns in read_pieces(table_pieces(flood, reader.fields.wanted), reader.fields):
        for table in reader.tables(columns, Admission(START * 10**9, reader.end), Report()):
            held.add_table(table)
    held.settle()
    held.shed()
    assert held.cells < 3200


ENTRY = {"entry": {"where": "fits like '%0%'", "ages": 1, "forget_after": "1d"}, "keys": {"entry.k": KEYS}}
BY_ENTRY = ENTRY | {"by": ["entry.age", "entry.status", "entry.k"], "totals": [["entry.k"], []]}
SPECS = {
    "funnel": funnel(3, totals=[[]], within="1d", window="2d"),
    "funnel by entry": funnel(3, **BY_ENTRY),
    "users": make_spec(**BY_ENTRY, stats=["users"]),
    "counts": make_spec(entry={}, by=["entry.k", "k"], keys={"entry.k": KEYS, "k": KEYS}, max_events=2),
}


def rows_of(users):
    times, fits = st.sampled_from([0, 1, DAY, DAY + 1, 3 * DAY]), st.sampled_from(["0", "1", "2", "01", "012"])
    return st.lists(st.builds(row, times, fits, st.sampled_from(KEYS), st.sampled_from(users)), min_size=1, max_size=25)


@pytest.mark.parametrize("name", SPECS)
@settings(max_examples=15)
@given(rows_of(["v", "w", "x"]), rows_of(["u"]))
def test_a_user_moves_no_release_by_more_than_its_sensitivity(name, others, own):
    """The others' rows also come in another order, and are shed on the way."""
    spec = SPECS[name]
    without, alone = exact(spec, others, windows=4), exact(spec, own, windows=4)
    together = exact(spec, own, others[::-1], windows=4, shed=True)
    for window in zip(without, together, alone, strict=True):
        for level, before, after, added in zip(spec.metrics["m"].levels, *window, strict=True):
            [part] = parts_of(level).values()
            assert np.array_equal(after - before, added)
            assert part.sensitivity == STEP * (1 + (name == "counts"))
            assert sum(int(step) ** 2 for step in added.ravel()) <= int(part.sensitivity) ** 2
