"""A metric's `other`: the values that its lists lack become one listed value. A missing value stays missing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.keys import Coded, Listed
from stream_dp.spec.model import Spec
from stream_dp.spec.text import KEY_SEPARATOR


class Other:
    """Each of `keys` is a list of its own, while a `keys_file` is one list of whole keys. `other` is last in each."""

    def __init__(self, spec: Spec, name: str, secret: bytes) -> None:
        metric = spec.metrics[name]
        lists: dict[tuple[str, ...], tuple[str, ...]] = {(by,): values for by, values in (metric.keys or {}).items()}
        self._lists = [
            (fields, Listed(secret, keys), len(keys) - 1, _columns(keys))
            for fields, keys in (lists or {metric.listed_by: spec.key_files[name]}).items()
        ]

    def replaced(self, coded: Callable[[tuple[str, ...]], Coded]) -> dict[str, pa.Array]:
        """The listed fields, with `other` in its places."""
        texts = {}
        for fields, listed, last, columns in self._lists:
            column = coded(fields)
            places, present = listed.positions(column), column.by_row(np.diff(column.texts.offsets) > 0)
            indices = arrays.from_numpy(np.where(places < 0, np.int32(last), places), present)
            for field, values in zip(fields, columns, strict=True):
                texts[field] = pa.DictionaryArray.from_arrays(indices, values, safe=False)
        return texts


def _columns(keys: tuple[str, ...]) -> list[pa.Array]:
    return [arrays.from_strings(values) for values in zip(*(key.split(KEY_SEPARATOR) for key in keys), strict=True)]
