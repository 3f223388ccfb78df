"""A metric's `other`: the values that its lists lack become one listed value. A missing value stays missing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.keys import Coded, Listed
from stream_dp.spec.model import Spec
from stream_dp.spec.text import KEY_SEPARATOR


class Other:
    """Each of `keys` is a list of its own, while a `keys_file` is one list of whole keys. `other` is in each."""

    def __init__(self, spec: Spec, name: str, secret: bytes) -> None:
        metric = spec.metrics[name]
        self._lists = [
            (
                fields,
                Listed(secret, keys),
                keys.index(KEY_SEPARATOR.join([metric.other or ""] * len(fields))),
                _columns(keys),
            )
            for fields, keys in spec.stated_lists(name, metric.own_by).items()
        ]

    def replaced(self, coded: Callable[[tuple[str, ...]], Coded]) -> dict[str, pa.Array]:
        """The listed fields, with `other` in its places."""
        texts = {}
        for fields, listed, other, columns in self._lists:
            column = coded(fields)
            places, present = listed.positions(column), column.by_row(np.diff(column.texts.offsets) > 0)
            indices = arrays.from_numpy(np.where(places < 0, np.int32(other), places), present)
            for field, values in zip(fields, columns, strict=True):
                texts[field] = pa.DictionaryArray.from_arrays(indices, values, safe=False)
        return texts


def _columns(keys: Sequence[str]) -> list[pa.Array]:
    return [arrays.from_strings(values) for values in zip(*(key.split(KEY_SEPARATOR) for key in keys), strict=True)]
