"""The kernels of automatic bounds give, bit for bit, what plain Python makes of each user's events."""

import math
from collections import defaultdict

import numpy as np
import pytest

from stream_dp.privacy.spending.auto.contributions import contributions_to
from stream_dp.privacy.spending.auto.debits import count_powers
from stream_dp.privacy.spending.auto.kernels import note_activity
from tests.privacy.asking import KEYS, LEVELS, at_level, by_level, holding, random_events, spec_with
from tests.support.specs import UNSTATED

LOW, HIGH, CENTRE, STEPS = -2, 6, 1.3, 12345.678
NUMBER = {"value": "v", "range": [LOW, HIGH]}
METRICS = {
    "users": {"stats": ["users"]},
    "sum": {"stats": ["sum"], **NUMBER},
    "mean": {"stats": ["mean"], **NUMBER},
    "histogram": {"stats": ["histogram"], "buckets": 4, **NUMBER},
    "sum and histogram": {"stats": ["sum", "histogram"], "buckets": 4, **NUMBER},
    "every part": {"stats": ["count", "users", "variance", "histogram"], "buckets": 4, **NUMBER},
    "vector": {"stats": ["sum"], "value": "v", "dimensions": 2, "max_norm": 16, "totals": None},
}


def squared_length(entries):
    largest = max(map(abs, entries))
    grains = sum(math.ceil((entry / largest) * (entry / largest) * 2**30) for entry in entries if largest)
    return grains / 2**30 * (largest * largest)


def fine_sum(numbers):
    return sum(round(number * 4**30) for number in numbers) / 4**30


def entries_of(kind, values):
    """What one user's values for one key add to each column of a part."""
    if kind in ("users", "count"):
        return [1 if kind == "users" else len(values)]
    if kind == "vector":
        return [sum(round(entry / 16 * 2**20) for entry in column) / 2**20 for column in zip(*values, strict=True)]
    clamped = [min(max(value, LOW), HIGH) for value in values]
    scaled, shift, count = [value / HIGH for value in clamped], CENTRE / HIGH, len(values)
    total, squares = fine_sum(scaled), fine_sum(value * value for value in scaled)
    return {
        "sum": [total],
        "centred_sum": [total - shift * count],
        "centred_squares": [squares - 2 * shift * total + shift**2 * count],
        "histogram": [sum(min((value - LOW) // 2, 3) == bucket for value in clamped) for bucket in range(4)],
    }[kind]


def plain_user(kind, own):
    entries = {key: entries_of(kind, values) for key, values in own.items()}
    if kind == "vector":
        divisor = math.sqrt(max(squared_length([entry for row in entries.values() for entry in row]), 1))
        entries = {key: [entry / divisor for entry in row] for key, row in entries.items()}
    return entries


def weight_of(user):
    return 1 / (1 + user % 7)


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("name", METRICS)
def test_lengths_sums_and_spends_are_those_of_plain_python(name, keys):
    spec = spec_with(keys, bounds="auto", **UNSTATED, **METRICS[name])
    events = [*random_events(3, users=40, count=700), (41, 0, ("0", "1"), 0.0), (41, 0, ("0", "2"), 0.0)]
    if name == "vector":
        events = [(*event[:3], (event[3], 1 - event[3] / 3)) for event in events]
    found = []

    def bound(tallies):
        for tally in tallies:
            users, level = tally.window.users.tolist(), {}
            for part, block in zip(tally.window.layout.parts.values(), contributions_to(tally, CENTRE), strict=True):
                spent = np.zeros(len(users), np.int64)
                kept = block.add(np.array([weight_of(user) for user in users]), STEPS, spent)
                assert kept == pytest.approx(sum(weight_of(event[0]) for event in events))
                level[part] = dict(zip(users, zip(block.lengths, block.profiled, spent, strict=True), strict=True))
            found.append(level)

    totals = by_level(spec, holding(spec, events[:300], events[300:]).totals("m", 0, bound))
    levels = [["a", "b"]] if name == "vector" else [["a", "b"], *LEVELS]
    for by, level, sums in zip(levels, found, totals, strict=True):
        users = defaultdict(lambda: defaultdict(list))
        for user, key, value in at_level(events, by):
            users[user][key].append(value)
        expected_sums = defaultdict(lambda: np.zeros(99, np.int64))
        for part, by_user in level.items():
            expected = {}
            for user, own in users.items():
                entries, spent = plain_user(part.kind, own), 0
                for key, row in entries.items():
                    steps = [int(weight_of(user) * STEPS * entry) for entry in row]
                    expected_sums[key][part.columns] += steps
                    spent += sum(step * step for step in steps)
                length = squared_length([entry for row in entries.values() for entry in row])
                expected[user] = length, 0 if (user, part.kind) == (41, "centred_sum") else length, spent
            assert by_user == expected
        width = sum(part.width for part in level)
        assert sums == {key: row[:width].tolist() for key, row in expected_sums.items() if row.any()}


def test_activity_restarts_for_users_last_seen_before_since_and_counts_a_window_once():
    activity, last_steps = np.array([5, 5, 5], np.float32), np.array([1, 2, 4], np.int32)
    note_activity(activity, last_steps, np.array([0.1, 0.1, 0.1]), 2, 4)
    assert activity.tolist() == np.array([0.1, 5.1, 5], np.float32).tolist()


def test_a_profile_s_buckets_are_those_of_the_logarithm_also_beside_each_power_of_two():
    nearby = 1 + np.array([-1, 0, 1, 2, 50, 4095, 4096, 2**51]) * 2.0**-52
    for square in [5e-324, 1e300, *np.outer(2.0 ** np.arange(-130, 45), nearby).ravel()]:
        count_powers(np.array([square, 0.0]), -124, histogram := np.zeros(160, np.int64))
        assert (histogram.sum(), histogram.argmax()) == (1, min(max(math.ceil(math.log2(square)) + 124, 0), 159))
