"""Once a stream has a release, only a broken export stops `run`."""

import logging

import numpy as np
import pytest

import stream_dp
from stream_dp.ingest.census import Distinct
from tests.support.specs import make_spec

SPEC = make_spec(
    window="1d",
    stats=["sum"],
    value="ms",
    range=[0, 10],
    max_events=1,
    max_keys=1,
    by=["os"],
    keys={"os": ["ios"]},
    where={"kind": ["view"]},
    budget={"period": "10d"},
)


def row(user, day=2, ms=1, os="ios", kind="view"):
    return f"u{user},2024-01-0{day}T12:00:00,{ms},{os},{kind}"


def good(users, **cells):
    return [row(user, **cells) for user in range(users)]


@pytest.fixture
def run(redis, tmp_path):
    def night(lines, day=2, **options):
        (path := tmp_path / "events.csv").write_text("\n".join(["user,time,ms,os,kind", *lines, ""]))
        times = {"start": f"2024-01-0{day}", "end": f"2024-01-0{day + 1}"}
        releases = stream_dp.run(SPEC, path, **times, redis=redis.url, new_budget=True, ray="none", shards=2, **options)
        return [release.status for release in releases]

    return night


@pytest.fixture
def nightly(run):
    run(good(3, day=1), day=1)
    return run


HARMLESS = {
    "one user's many bad rows": good(5) + [row(0, ms="x")] * 500,
    "19 of 20 users": good(1) + [row(f"b{user}", ms="x") for user in range(19)],
    "exactly 1% of users": good(3000) + good(30, ms="x"),
    "a few broken lines": good(5) + ["a,b"] * 3,
    "bad rows of another day": good(5) + good(50, day=1, ms="x"),
    "a filter that matches nobody": good(5, kind="click"),
    "keys in another spelling": good(5, os="iOS"),
}
BROKEN = {
    "20 users": (good(100) + good(20, ms="x"), "20 of 100 users have rows that cannot be read"),
    "just over 1% of users": (good(3000) + good(31, ms="x"), "31 of 3,000 users"),
    "users of other days do not dilute": (good(3000, day=1) + good(100) + good(20, ms="x"), "20 of 100 users"),
    "lines with no user to tell": (good(80) + ["a,b"] * 20, "20 of 100 users"),
    "unreadable times": (good(50) + good(50, day="x"), "50 of 50 users"),
    "only bad rows": (good(3, ms="x"), "no usable row in the range"),
    "the wrong day": (good(3, day=5), "no usable row in the range"),
    "no rows": ([], "no usable row in the range"),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_a_few_users_or_a_filter_do_stops_only_a_dry_run(nightly, case):
    with pytest.raises(stream_dp.InputError):
        nightly(HARMLESS[case], dry_run=True)
    assert nightly(HARMLESS[case]) == ["published"]


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_export_spends_nothing_unless_the_checks_are_lifted(nightly, redis, case):
    lines, message = BROKEN[case]
    with pytest.raises(stream_dp.InputError, match=message):
        nightly(lines)
    assert redis.client.hget("stream-dp:stream:s", "sequence") == b"1"
    assert nightly(lines, skip_bad_rows=True, allow_empty=True) == ["published"]


@pytest.mark.parametrize("case", ["a few broken lines", "a filter that matches nobody"])
def test_a_first_run_is_strict(run, case):
    with pytest.raises(stream_dp.InputError, match="Nothing was spent"):
        run(HARMLESS[case])


@pytest.mark.parametrize("lifted", [False, True])
def test_skipped_rows_are_reported_by_field_and_cause(nightly, caplog, lifted):
    caplog.set_level(logging.INFO)
    nightly(good(5, os="iOS") + [row(0, ms="x")] * 25, skip_bad_rows=lifted, allow_empty=lifted)
    assert "25 unreadable: ms: is not a number" in caplog.messages
    assert "some differ from a listed one only in spelling, which --dry-run shows" in caplog.text
    assert "iOS" not in caplog.text
    assert "'x'" not in caplog.text


@pytest.mark.parametrize(("users", "error"), [(0, 0), (65_535, 0), (1_000_000, 0.03)])
def test_users_are_counted_however_often_each_comes(users, error):
    hashes, distinct = np.random.default_rng(1).integers(0, 2**64, users, np.uint64), Distinct()
    for part in np.array_split(np.tile(hashes, 2), 7):
        distinct.add(part)
    assert distinct.count == pytest.approx(users, rel=error)
