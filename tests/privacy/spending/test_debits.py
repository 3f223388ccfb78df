"""What one user can add over a period, in Python's integers."""

import random
from collections import Counter
from fractions import Fraction

import pytest

from stream_dp.privacy.bounding.parts import parts_of
from stream_dp.privacy.bounding.totals import Totals
from tests.privacy.carrying import ADVERSARIES, debits_for, period_totals, window_totals
from tests.privacy.driving import STEP, keyed_spec, rows

WINDOWS = 14
NUMBER = {"value": "x", "range": [-1, 1]}
STATISTICS = {
    "count": {},
    "users": {"stats": ["users"]},
    "sum": {"stats": ["sum"], **NUMBER},
    "variance": {"stats": ["variance"], **NUMBER},
    "histogram": {"stats": ["median"], "buckets": 3, **NUMBER},
    "everything": {"stats": ["count", "users", "variance", "histogram"], "buckets": 3, **NUMBER},
    "vector": {"stats": ["mean"], "value": "x", "dimensions": 2, "max_norm": 2},
}
MODES = {"allowance": {"max_windows": 3}, "cumulative": {"cumulative": True}}

every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
listed_or_discovered = pytest.mark.parametrize("keys", [40, None], ids=["listed", "discovered"])


def sent_by(adversary, vector=False):
    return [[(7, key, [x, -x] if vector else x) for key, x in adversary(t, WINDOWS)] for t in range(WINDOWS)]


def crowd(seed=0):
    draw = random.Random(seed)
    return [
        [(draw.randrange(100, 140), draw.randrange(40), draw.uniform(-2, 2)) for _ in range(draw.randrange(150))]
        for _ in range(WINDOWS)
    ]


def counts(totals):
    return {key: row[0] / STEP for key, row in rows(totals).items() if row[0]}


@listed_or_discovered
@pytest.mark.parametrize("table", STATISTICS.values(), ids=STATISTICS)
def test_no_user_adds_more_than_max_windows_of_squared_length_over_all_parts(keys, table):
    spec = keyed_spec(keys, max_windows=3, max_keys=2, max_events=3, **table)
    parts, used = parts_of(spec.metrics["m"].finest), []
    for adversary in ADVERSARIES.values():
        for times in (1, 10**6 + 3, 2**31 // 7):
            windows = [[] for _ in range(WINDOWS)]
            sent = sent_by(adversary, "dimensions" in table)
            for shares, totals in zip(windows, period_totals(spec, sent, times), strict=True):
                for name, part in parts.items():
                    squared = sum(entry**2 for entry in totals.sums[:, part.columns].ravel().tolist())
                    shares.append(Fraction(squared, {"users": 2, "vector": 1}.get(name, 18) * STEP**2))
            assert max(map(max, windows)) <= 1
            used.append(sum(map(sum, windows)) / len(parts))
    assert 2.999 < max(used) <= 3


@listed_or_discovered
@pytest.mark.parametrize("stats", [["count"], ["sum"], ["count", "sum", "mean"]], ids=str)
@pytest.mark.parametrize("max_events", [3, 700_000])
def test_a_users_increments_summed_in_absolute_value_have_length_at_most_r(keys, stats, max_events):
    number = NUMBER if "sum" in stats else {}
    spec = keyed_spec(keys, cumulative=True, max_keys=2, max_events=max_events, stats=stats, **number)
    used = []
    for adversary in ADVERSARIES.values():
        for times in (1, 33_331, 2**31 - 2):
            moved = [Counter() for _ in parts_of(spec.metrics["m"].finest)]
            for totals in period_totals(spec, sent_by(adversary), times):
                for key, row in rows(totals).items():
                    for part, steps in zip(moved, row, strict=True):
                        part[key] += abs(steps)
            used += [Fraction(sum(n**2 for n in part.values()), 2 * (max_events * STEP) ** 2) for part in moved]
    assert 0.999 < max(used) <= 1 + Fraction(1, 10**12)


@every_mode
@listed_or_discovered
def test_a_user_changes_nothing_of_what_others_add(mode, keys):
    spec = keyed_spec(keys, max_keys=2, max_events=3, stats=["mean"], **NUMBER, **mode)
    others = period_totals(spec, crowd())
    for own in map(sent_by, ADVERSARIES.values()):
        together = period_totals(spec, [a + b for a, b in zip(crowd(), own, strict=True)])
        apart = [Totals.merge(pair) for pair in zip(others, period_totals(spec, own), strict=True)]
        assert list(map(rows, together)) == list(map(rows, apart))


@every_mode
@listed_or_discovered
@pytest.mark.parametrize(("max_events", "times"), [(3, 1), (700_001, 77_777), (700_001, 123_456_789)])
def test_order_batching_and_shards_change_nothing(mode, keys, max_events, times):
    spec = keyed_spec(keys, max_keys=2, max_events=max_events, stats=["mean"], **NUMBER, **mode)
    shards, draw = [debits_for(spec.metrics["m"]) for _ in range(3)], random.Random(1)
    for events, expected in zip(crowd(), period_totals(spec, crowd(), times), strict=True):
        draw.shuffle(events)
        owns = [[event for event in events if event[0] % 3 == shard] for shard in range(3)]
        found = [
            window_totals(spec, debits, [own[:5], own[5:]], times) for debits, own in zip(shards, owns, strict=True)
        ]
        assert rows(Totals.merge(found)) == rows(expected)


@every_mode
@listed_or_discovered
@pytest.mark.parametrize("whole", [False, True], ids=["each window's", "compacted"])
def test_debits_that_are_loaded_from_records_act_as_those_that_were_kept(mode, keys, whole):
    """When records are compacted depends on all users, so it must not show in what any of them adds."""
    spec, records = keyed_spec(keys, max_keys=2, max_events=3, **mode), []
    for events, expected in zip(crowd(), period_totals(spec, crowd()), strict=True):
        debits = debits_for(spec.metrics["m"])
        for record in records[-1:] if whole else records:
            debits.apply(record)
        assert rows(window_totals(spec, debits, [events])) == rows(expected)
        records.append(debits.take_records(whole)[0])


@listed_or_discovered
def test_a_user_counts_whole_for_max_windows_and_then_not_at_all(keys):
    spec = keyed_spec(keys, max_windows=3, max_keys=2, max_events=3)
    full = [(7, 0), (7, 1)] * 3
    found = period_totals(spec, [full, [], full, [], full, full])
    assert list(map(counts, found)) == [{0: 3, 1: 3}, {}, {0: 3, 1: 3}, {}, {0: 3, 1: 3}, {}]
    assert keys or len(found[-1].texts) == 0


def test_a_light_user_lasts_longer_and_is_scaled_to_what_is_left():
    spec = keyed_spec(1, max_windows=1, max_events=3)
    found = [counts(totals).get(0, 0) for totals in period_totals(spec, [[(7, 0)] * 2] * 4)]
    assert found == [2, 2, pytest.approx(1, abs=1e-4), 0]


@listed_or_discovered
def test_running_totals_admit_a_user_within_the_limits_whole_and_the_rest_as_far_as_it_fits(keys):
    spec = keyed_spec(keys, cumulative=True, max_events=5)
    found = period_totals(spec, [[(7, 0)], [(7, 0), (7, 0), (8, 1)], [(7, 1)] * 9 + [(8, 1)] * 4, [(8, 0)]])
    assert list(map(counts, found)) == [{0: 1}, {0: 2, 1: 1}, {1: pytest.approx(4 + 4, abs=1e-5)}, {}]


def test_the_cap_on_a_users_keys_is_first_come_over_the_period():
    spec = keyed_spec(None, cumulative=True, max_events=100)
    sent = [range(10), range(10, 20), range(20, 30), range(10)]
    first, second, third, again = (set(rows(t)) for t in period_totals(spec, [[(7, k) for k in ks] for ks in sent]))
    assert first == again == set(range(10))
    assert (len(second), third) == (6, set())
