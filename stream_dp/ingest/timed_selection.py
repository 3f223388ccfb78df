"""The rows whose order matters: the steps of a funnel, and the sightings of a metric with `entry`.

Which of them gives a user's key is known only when the window closes. So a row that could brings the text of its
fields as it is, listed or not, and every other row brings none.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from stream_dp.ingest.arrays import Mask
from stream_dp.ingest.columns import Columns
from stream_dp.ingest.keys import Listed
from stream_dp.ingest.report import ENTRY, ENTRY_KEY, STEPS, USED
from stream_dp.ingest.selection import Selected, Selection, TextColumns
from stream_dp.privacy.bounding.kernels.ordering import CAN_ENTER, IS_READ
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.spec.expressions.tables import name_of_test
from stream_dp.spec.metric import ENTRY_TEST
from stream_dp.spec.metric.entry import ENTRY_PREFIX
from stream_dp.spec.model import Spec


class _RawKeys:
    """Some fields of a metric's `by`, which are named there with a prefix."""

    def __init__(self, spec: Spec, name: str, secret: bytes, fields: tuple[str, ...], prefix: str = "") -> None:
        self._fields, self._no_text = fields, Texts.of(secret, [""])
        lists = {} if spec.metrics[name].other else spec.stated_lists(name, [prefix + field for field in fields])
        self._lists = {tuple(by.removeprefix(prefix) for by in own): Listed(secret, lists[own]) for own in lists}

    def give(self, found: Selected, rows: Mask, texts: TextColumns, near_miss_reason: str) -> int:
        """Give these rows their text. Returns how many of them could give no key that is released."""
        if not self._fields:
            return 0
        column = texts.coded(self._fields, distinct=True)
        positions = column.by_row(np.arange(len(column.texts), dtype=np.int32))
        found.key = np.where(rows, positions, np.int32(len(column.texts)))
        found.texts = Texts.concatenate([column.texts, self._no_text])
        keyed = Selected(rows, found.key, None, Counter(), found.near_misses)
        keyed.keep(near_miss_reason, column.by_row(np.diff(column.texts.offsets) > 0))
        for fields, listed in self._lists.items():
            column = texts.coded(fields, distinct=fields == self._fields)
            keyed.keep(near_miss_reason, listed.positions(column) >= 0, listed, column)
        return keyed.reach.total()


def _matching(found: Selected, columns: Columns, metric: str, place: str, near_miss_reason: str) -> Mask:
    """The rows that meet one of a metric's `row_tests`. The report counts them under the test's place."""
    test = name_of_test(metric, place)
    rows = found.rows & columns.passes[test]
    found.reach[place] = int(np.count_nonzero(rows))
    if test in columns.near_misses:
        found.near_misses.setdefault(near_miss_reason, columns.near_misses[test])
    return rows


class StepSelection(Selection):
    """Bit k of a row's marks says that it meets step k, from 0."""

    def __init__(self, spec: Spec, name: str, secret: bytes) -> None:
        super().__init__(spec, name, secret)
        self._name, self._raw_keys = name, _RawKeys(spec, name, secret, self.metric.own_by)

    def select(self, rows: Mask, texts: TextColumns) -> Selected:
        marks = np.zeros(len(rows), np.uint32)
        found = Selected(rows, np.zeros(len(rows), np.int32), None, Counter(), marks=marks)
        self._keep_where(found, texts.columns)
        steps = [_matching(found, texts.columns, self._name, place, STEPS) for place in self.metric.step_tests]
        for bit, step in enumerate(steps):
            marks += step * np.uint32(1 << bit)
        found.keep("where", marks > 0)
        found.reach["key"] = self._raw_keys.give(found, steps[0], texts, "key")
        found.reach[USED] = int(np.count_nonzero(found.rows)) - found.reach["key"]
        return found


class SightingSelection(Selection):
    """Whole rows that pass `where` or `entry.where`, whatever their value and key."""

    is_counted = False

    def __init__(self, spec: Spec, name: str, secret: bytes) -> None:
        super().__init__(spec, name, secret)
        self._name, self._raw_keys = name, _RawKeys(spec, name, secret, self.metric.entry_fields, ENTRY_PREFIX)

    def select(self, rows: Mask, texts: TextColumns) -> Selected:
        found, columns = Selected(rows, np.zeros(len(rows), np.int32), None, Counter()), texts.columns
        can_enter = is_read = rows & self._passing_where(columns)
        if ENTRY_TEST in self.metric.row_tests:
            can_enter = _matching(found, columns, self._name, ENTRY_TEST, ENTRY)
        found.rows, found.marks = can_enter | is_read, can_enter * np.uint32(CAN_ENTER) + is_read * np.uint32(IS_READ)
        found.reach[ENTRY] = int(np.count_nonzero(can_enter))
        found.reach[ENTRY_KEY] = self._raw_keys.give(found, can_enter, texts, ENTRY)
        return found

    def _passing_where(self, columns: Columns) -> Mask:
        """With `each`, a row passes if any of its elements does."""
        if self._condition is None:
            return np.ones(len(columns.lines), np.bool_)
        if self.metric.each is None:
            return columns.passes[self._condition]
        elements = columns.each[self.metric.each]
        return np.bincount(elements.rows[elements.passes[self._condition]], minlength=len(columns.lines)) > 0
