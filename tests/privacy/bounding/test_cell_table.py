import numpy as np
import pytest

from stream_dp.privacy.bounding.cell_table import CellTable


@pytest.mark.parametrize("views", [False, True], ids=["moved", "copied because a view is held"])
def test_growing_from_the_heap_to_huge_pages_keeps_every_cell(views):
    random, table, held = np.random.default_rng(0), CellTable(1), []
    users, values = random.integers(400_000, size=600_000), random.integers(-99, 99, size=600_000)
    for start in range(0, len(users), 3000):
        part = slice(start, start + 3000)
        table.add(users[part], users[part] % 7, values[part, None])
        if views:
            held.append(table.rows)
    seen = np.unique(users)
    expected = np.column_stack([seen, seen % 7, np.bincount(users)[seen], np.bincount(users, values)[seen]])
    assert np.array_equal(table.rows[np.argsort(table.rows[:, 0])], expected)
    assert all(np.array_equal(view[:, 0], table.rows[: len(view), 0]) for view in held[::20])
