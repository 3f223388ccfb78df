"""`remember`: a discovered key that was shown once stays, like a listed one."""

import numpy as np
import pytest

import stream_dp
from stream_dp.errors import RollupError
from stream_dp.reports.verification import verify_budget
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.privacy.driving import SeededNoise, keyed_spec
from tests.support.specs import NoNoise, document
from tests.support.steered import Steered

# For each window, the users of keys 0, 1 and 2. The threshold is between 20 and 100.
USERS = [(300, 0, 3), (3, 300, 3), (0, 3, 3), (0, 300, 3), (3, 0, 3), (0, 0, 3), (0, 0, 3)]


def events(window):
    users = USERS[window % len(USERS)]
    return [(1000 * key + user, key) for key, count in enumerate(users) for user in range(count)]


def site_with(noise=None, budget=None, **metric):
    spec = keyed_spec(None, {"epsilon": 4, "period": "7d", **(budget or {})}, **metric)
    return Steered(Ledger(Server(None)), spec, events, noise or NoNoise())


def shown(site, windows):
    found = []
    for window in windows:
        site.restart()
        found.append("".join(site.release(window)["keys"]["key"]))
    assert verify_budget(site.ledger, "s")["problems"] == []
    return found


@pytest.mark.parametrize("way", [{}, {"bounds": "auto"}, {"max_windows": 7}, {"cumulative": True, "max_events": 2}])
def test_a_key_stays_from_its_first_showing_also_into_the_next_period_and_a_small_key_never_shows(way):
    site = site_with(budget={"renew": True}, remember=True, **way)
    assert shown(site, [0, 1, 2, 6, 12]) == ["0", "01", "01", "01", "01"]


def test_a_number_forgets_a_key_after_that_many_windows_under_the_threshold():
    assert shown(site_with(remember=2), range(7)) == ["0", "01", "01", "1", "1", "1", ""]


def test_a_key_is_forgotten_by_its_published_value_and_not_by_its_exact_one():
    class Lucky:
        def draw(self, noise, scale, size):
            return np.full(size, round(10 * scale))

    site = site_with(remember=1)
    site.release(0)
    site._noise = Lucky()
    assert all("0" in keys for keys in shown(site, range(1, 6)))


def test_a_remembered_key_gets_the_same_draw_with_or_without_events():
    found = []
    for users in (0, 1):
        site = site_with(SeededNoise(), remember=True)
        site.release(0)
        site.events = lambda window, users=users: [(5, 0)] * users
        found += site.release(1)["stats"]["count"]["value"]
    assert abs(found[0]) > 0.01
    assert found[1] - found[0] == pytest.approx(1, abs=0.01)


def test_an_earlier_window_that_is_released_later_remembers_what_is_published_by_then():
    assert shown(site_with(remember=True), [1, 0, 2]) == ["1", "01", "01"]


@pytest.mark.parametrize(
    ("change", "kept"),
    [({"stats": ["count", "users"], "bounds": "auto"}, ["0"]), ({"totals": [[]]}, ["0"]), ({"where": {"x": [1]}}, [])],
)
def test_keys_are_remembered_over_an_amendment_unless_it_counts_something_else(change, kept):
    site = site_with(remember=True)
    site.release(0)
    site.restart(site_with(remember=True, **change).spec)
    assert site.release(5)["keys"]["key"] == kept


def test_a_listed_value_that_is_amended_away_takes_its_remembered_keys_along(redis):
    rows = [{"user": user, "time": "2024-01-01", "k": "ab"[user % 2], "page": "/"} for user in range(400)]
    for day, listed in ((1, ["a", "b"]), (2, ["b", "c"])):
        keys = {"by": ["k", "page"], "keys": {"k": listed}, "discover": ["page"]}
        span = {"start": f"2024-01-0{day}", "end": f"2024-01-0{day + 1}"}
        spec = document(budget={"epsilon": 100}, remember=True, **keys)
        [release] = stream_dp.run(spec, rows, redis=redis.url, new_budget=True, amend=True, allow_empty=True, **span)
    assert release.keys == {"k": ["b"], "page": ["/"]}


def test_remembered_keys_roll_up_over_the_windows_that_all_show_them():
    site = site_with(remember=True)
    releases = [stream_dp.Release(site.release(window)) for window in range(5)]
    whole, later = stream_dp.rollup(releases), stream_dp.rollup(releases[1:])
    assert (whole.keys["key"], whole.stats["count"]["value"]) == (["0"], [306])
    assert (later.keys["key"], later.stats["count"]["value"]) == (["0", "1"], [6, 603])
    with pytest.raises(RollupError, match="hidden ones would be missing"):
        stream_dp.rollup(releases, by=[])


def test_whole_tuples_are_remembered_level_by_level():
    keys = {"by": ["country", "page"], "keys": {"country": ["DE", "FR"]}, "discover": ["page"]}
    spec = document(budget={"epsilon": 100}, remember=3, totals=[["page"], ["country"]], **keys)
    rows = [{"user": user, "time": "2024-01-01", "country": "DE", "page": "é"} for user in range(200)]
    rows += [{"user": 1, "time": "2024-01-02", "country": country, "page": "é"} for country in ("DE", "FR")]
    _, second = stream_dp.run(spec, rows, start="2024-01-01", end="2024-01-03", state="memory", ray="none")
    assert [level.keys for level in (second, *second.totals)] == [
        {"country": ["DE"], "page": ["é"]},
        {"page": ["é"]},
        {"country": ["DE", "FR"]},
    ]
    assert "windows_under_threshold" not in second.totals[1].to_dict()
