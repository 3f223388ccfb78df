"""Gives cells their keys when a window closes, for the metrics whose keys no single row can tell.

A cell comes with the fields of its own rows, and its user may add those of their entry. The key is then matched against
the lists, or is discovered, just as a row's would have been. So it is a function of that user's events and the spec.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.cell_table import CellTable, Integers
from stream_dp.privacy.bounding.key_fields import KeyFields
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.spec.metric.entry import AGE, ENTRY_PREFIX, STATUS
from stream_dp.spec.model import Spec

# A key number for a cell that does not count.
NO_KEY = -1


class Standing(NamedTuple):
    """For some users in one window: whether they have entered, and if so the positions of their `entry.*` values.

    `remembered` is a position in `texts`, which has the fields of entry rows, joined.
    """

    has_entered: NDArray[np.bool_]
    age: Integers
    status: Integers
    remembered: Integers
    texts: Texts


StandingOf = Callable[[Integers], Standing]


class _Source(NamedTuple):
    """Some fields of each cell's key: those of the text at its position. An empty text is a missing value."""

    fields: tuple[str, ...]
    texts: Texts
    positions: Integers


def _index(secret: bytes, keys: Sequence[str]) -> TextIndex:
    index = TextIndex()
    index.add(Texts.of(secret, keys))
    return index


class Keying:
    def __init__(self, spec: Spec, name: str, secret: bytes) -> None:
        self._metric = metric = spec.metrics[name]
        self._secret, listed = secret, spec.listed_keys(name)
        self._listed = _index(secret, listed)
        # What the cells of an open window are numbered by, unless they have texts of their own.
        self.own_keys = Texts.of(secret, metric.level_by(metric.own_by).keys_among(listed))
        self._given = {field: Texts.of(secret, metric.lists[field]) for field in metric.given_by}
        lists = spec.stated_lists(name, metric.by) if metric.other else {}
        self._lists_with_other = [(fields, _index(secret, keys)) for fields, keys in lists.items()]
        self._other = Texts.of(secret, [metric.other or ""])

    def __call__(self, own: Integers, texts: Texts | None, standing: Standing | None) -> tuple[Integers, Texts | None]:
        """Each cell's key number or `NO_KEY`, and the keys if they are discovered. `own` are positions in `texts`."""
        keys = np.full(len(own), NO_KEY)
        cells = np.arange(len(own)) if standing is None else np.flatnonzero(standing.has_entered)
        sources = self._sources(own, self.own_keys if texts is None else texts, standing)
        for _, source_texts, positions in sources:
            cells = cells[source_texts.offsets[positions[cells] + 1] > source_texts.offsets[positions[cells]]]
        if not sources:
            keys[cells] = 0
            return keys, None
        # Cells that agree in every source share the work on their text.
        combination = np.zeros(len(cells), np.int64)
        for source in sources:
            combination = CellTable(0).numbers(combination, source.positions[cells])
        examples = np.empty(combination.max(initial=-1) + 1, np.int64)
        examples[combination] = cells
        numbers, discovered = self._numbered([each._replace(positions=each.positions[examples]) for each in sources])
        keys[cells] = numbers[combination]
        return keys, discovered

    def _sources(self, own: Integers, texts: Texts, standing: Standing | None) -> list[_Source]:
        sources = [_Source(self._metric.own_by, texts, own)]
        if standing is not None:
            remembered = tuple(ENTRY_PREFIX + field for field in self._metric.entry_fields)
            sources.append(_Source(remembered, standing.texts, standing.remembered))
            for field, keys in self._given.items():
                positions = {AGE: standing.age, STATUS: standing.status}[field]
                sources.append(_Source((field,), keys, np.minimum(positions, len(keys) - 1)))
        return [source for source in sources if source.fields]

    def _numbered(self, sources: Sequence[_Source]) -> tuple[Integers, Texts | None]:
        metric, count = self._metric, len(sources[0].positions)
        names = [field for source in sources for field in source.fields]
        parts = [KeyFields.of(source.texts.take(source.positions), len(source.fields)) for source in sources]
        # A last column holds the text of `other`.
        keys = KeyFields.side_by_side([*parts, KeyFields.of(self._other.take(np.zeros(count, np.int64)), 1)])

        def joined(fields: Sequence[str]) -> Texts:
            return keys.joined([names.index(field) for field in fields], self._secret)

        for fields, listed in self._lists_with_other:
            unlisted = np.flatnonzero(listed.find(joined(fields)) < 0)[:, None]
            for edges in (keys.starts, keys.ends):
                edges[unlisted, [names.index(field) for field in fields]] = edges[unlisted, -1]
        numbers = np.zeros(count, np.int64)
        if metric.listed_by:
            numbers[:] = self._listed.find(joined(metric.listed_by))
        if not metric.discover:
            return numbers, None
        index, found = TextIndex(), np.flatnonzero(numbers != NO_KEY)
        numbers[found] = index.add(joined(metric.by).take(found))
        return numbers, index.texts
