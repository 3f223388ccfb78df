"""After a gap, sealed windows share commits. Windows last 10 s here."""

import logging

import pytest

from stream_dp.engine.serve import coordinator
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.noise.sampler import ExactSampler, OpenDPSampler
from stream_dp.store.ledger.accountant import Accountant
from tests.support.services import events, served_spec


@pytest.fixture
def commits(monkeypatch):
    """The number of releases in each commit. However slow the machine is, no group runs out of time."""
    sizes, publish = [], Accountant.publish
    monkeypatch.setattr(coordinator, "_GROUP_SECONDS", 1000)
    monkeypatch.setattr(Accountant, "publish", lambda *args: sizes.append(len(args[3])) or publish(*args))
    return sizes


def leave_a_gap(site, spec, rows, until):
    with site.serve(spec) as served:
        served.send(rows)
    site.seconds = until


def test_a_gap_is_released_in_groups_with_every_event_and_no_open_window(site, commits, caplog):
    caplog.set_level(logging.INFO, "stream_dp")
    leave_a_gap(site, served_spec(), events(3, at=5) + events(2, at=25), until=705)
    with site.serve() as served:
        assert served.counts(70) == [3, 0, 2] + [0] * 67
        served.until(lambda: "s: caught up" in caplog.messages)
        assert len(served.releases()) == 70
    assert commits == [64, 6]
    assert "s: catching up, from the window that ends at 2024-01-01T00:00:10Z" in caplog.messages


def test_metrics_that_are_on_time_do_not_wait_for_each_other(site, commits):
    with site.serve(served_spec({"a": {}, "b": {}})) as served:
        site.seconds = 10
        served.releases(2)
    assert commits == [1, 1]


@pytest.mark.parametrize("hidden_keys", [0, 1500])
def test_where_a_group_ends_does_not_depend_on_hidden_keys(site, commits, monkeypatch, hidden_keys):
    monkeypatch.setattr("stream_dp.engine.release._GROUP_NUMBERS", 1000)
    spec = served_spec({"m": {"by": ["page"], "discover": True}})
    leave_a_gap(site, spec, [row | {"page": row["user"]} for row in events(hidden_keys, at=5)], until=100)
    with site.serve(spec) as served:
        served.releases(10)
    assert commits == [10]


def test_the_windows_before_a_faulty_one_are_released(site, monkeypatch):
    add_noise = Noiser.add_noise
    leave_a_gap(site, served_spec(), events(7, at=25), until=100)
    with monkeypatch.context() as faulty:
        faulty.setattr(Noiser, "add_noise", lambda *args: 1 / 0 if args[1].sums.any() else add_noise(*args))
        with site.serve() as served:
            served.reach("retrying a release")
            assert served.counts() == [0, 0]
            faulty.undo()
            assert served.counts(10) == [0, 0, 7] + [0] * 7


def test_the_compiled_sampler_draws_for_a_long_gap_and_opendp_again_after_it(site, commits, monkeypatch):
    # The scale of the draw that only loads OpenDP is 2.
    scales, draw = [], OpenDPSampler.draw
    monkeypatch.setattr(OpenDPSampler, "draw", lambda *args: scales.append(args[2]) or draw(*args))
    leave_a_gap(site, served_spec(), events(3, at=5), until=700)
    with site.serve(sampler=ExactSampler()) as served:
        assert len(set(served.counts(70))) > 35
        served.look()
        assert set(scales) == {2}
        site.seconds = 710
        served.releases(71)
    assert len(set(scales)) == 2
