import zlib

import numpy as np
import pytest

from stream_dp.privacy.bounding.step_cells import Cells, Packed, combined


def plain_planes(pairs, amounts):
    """The stored form, before it is compressed."""
    columns = [[after - before for before, after in zip([0, *pairs], pairs, strict=False)], *zip(*amounts, strict=True)]
    words = [[(2 * n if n >= 0 else -2 * n - 1).to_bytes(8, "little") for n in column] for column in columns]
    planes = [bytes(word[place] for word in column) for column in words for place in range(8)]
    return bytes(map(any, planes)) + b"".join(filter(any, planes))


def test_packed_cells_have_the_stored_form_and_come_back_as_they_were():
    pairs, amounts = [0, 3, 70_000], [[1, -(2**63), 0, -1], [300, 2**63 - 1, 0, 2**40], [1, 5, 0, 0]]
    packed = Packed.of(Cells(np.array(pairs), np.array(amounts)))
    assert zlib.decompress(packed.data) == plain_planes(pairs, amounts)
    for each in (packed, Packed(3, zlib.compress(plain_planes(pairs, amounts)))):
        assert [column.tolist() for column in each.unpack(4)] == [pairs, amounts]


@pytest.mark.parametrize("numbers", [200, 2**31], ids=["with repeats", "without"])
@pytest.mark.parametrize(("merging", "plain"), [(np.add, sum), (np.maximum, max)])
def test_combining_adds_up_each_pair_s_events_and_merges_its_measures(numbers, merging, plain):
    random = np.random.default_rng(0)
    pairs, amounts = random.integers(numbers, size=300), random.integers(-99, 9, (300, 2))
    found = combined([Cells(pairs[:100], amounts[:100]), Cells(pairs[100:], amounts[100:])], merging)
    assert found.pairs.tolist() == sorted(set(pairs))
    own = [amounts[pairs == pair] for pair in found.pairs]
    assert found.amounts.tolist() == [[sum(rows[:, 0]), plain(rows[:, 1])] for rows in own]
