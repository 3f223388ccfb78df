import numpy as np
import pytest

from stream_dp.privacy.bounding.kernels.grouping import Owners, group, remainders


@pytest.mark.parametrize("rows", [0, 1, 2, 5000])
def test_users_are_numbered_as_they_first_come_and_their_rows_keep_their_order(rows):
    random = np.random.default_rng(rows)
    users = random.choice(random.integers(-(2**63), 2**63 - 1, 900), rows)
    owners, distinct = Owners.of(users[:, None]), list(dict.fromkeys(users.tolist()))
    order, starts = owners.grouped
    assert owners.users.tolist() == distinct
    assert owners.numbers.tolist() == [distinct.index(user) for user in users.tolist()]
    assert [order[starts[u] : starts[u + 1]].tolist() for u in range(len(distinct))] == [
        np.flatnonzero(users == user).tolist() for user in distinct
    ]


def test_columns_of_any_width_and_type_are_sorted_as_numpy_sorts_them():
    random = np.random.default_rng(0)
    labels, numbers = random.integers(7, size=500), random.integers(-99, 99, (500, 3))
    columns = [numbers[:, 0], numbers[:, :0], numbers[:, 1:], numbers.astype(np.int8), numbers[:, :1] / 3]
    for moved, column in zip(group(labels, 7, *columns)[0], columns, strict=True):
        assert np.array_equal(moved, column[np.argsort(labels, kind="stable")])


@pytest.mark.parametrize("divisor", [1, 6, 32])
def test_remainders_are_those_of_whole_hashes(divisor):
    hashes = np.random.default_rng(0).integers(2**64, size=99, dtype=np.uint64)
    assert remainders(hashes, divisor).tolist() == [each % divisor for each in hashes.tolist()]
