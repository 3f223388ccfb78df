import numpy as np
import pyarrow as pa
import pytest

from stream_dp.ingest.keys import joined


@pytest.mark.parametrize("numbers", [2, 100])
def test_the_fields_of_a_key_are_joined_alike_as_dictionaries_and_as_plain_texts(numbers):
    random = np.random.default_rng(0)
    columns = [
        pa.DictionaryArray.from_arrays(
            pa.array(random.integers(len(entries), size=900), pa.int8(), mask=random.random(900) < 0.1), entries
        )[7:]
        for entries in (["a", "b", "a"], ["x", None, "é", "y"], list(map(str, range(numbers))))
    ]
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    expected, found = [None if None in row else "\0".join(row) for row in rows], joined(columns)
    assert found.to_pylist() == joined([column.dictionary_decode() for column in columns]).to_pylist() == expected
    assert sorted(found.dictionary.to_pylist()) == sorted(set(expected) - {None})
