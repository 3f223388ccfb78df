"""Runs a program on the rows of one piece."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Mask
from stream_dp.ingest.columns import Fields
from stream_dp.ingest.expressions import numbers, texts, times, values
from stream_dp.ingest.expressions.values import TRUE, Numbers, Strings, Value
from stream_dp.ingest.fields.column import Kind, read_column
from stream_dp.ingest.fields.numbers import Number, as_floats
from stream_dp.ingest.fields.tally import ElementTally, Tally
from stream_dp.ingest.fields.texts import KEY, MAX_OPERAND, OPERAND
from stream_dp.ingest.fields.times import Time
from stream_dp.ingest.fields.truths import PRESENCE, TRUTH, NumberOrTruth
from stream_dp.ingest.fields.users import user_kind
from stream_dp.spec.expressions.program import Program, Step, Use

_OPERATIONS = {**values.OPERATIONS, **numbers.OPERATIONS, **texts.OPERATIONS}
_CONVERSIONS = {"to_text": "TEXT", "to_number": "NUMBER", "to_truth": "TRUTH", "to_time": "TIME"}
_MANY_ROWS = 4096
# An operation on several texts copies each of them for every element of a row's list. Without a limit for each row,
# a few small rows could exhaust the memory of the piece that they share with other users' rows.
MAX_COPIED = 2**17
_TOO_MANY_COPIES = f"combines a text with so many elements of a list that it would pass {MAX_COPIED:,} bytes"
_TOO_LONG = f"makes a text that is longer than {MAX_OPERAND:,} bytes"


class Evaluation:
    """Each method gives a field: by its expression if it is derived, and else from its cells.

    A step is run when a result first needs it, so a row that has no user is skipped before it can be rejected.
    """

    def __init__(self, program: Program, fields: Fields, rows: Tally) -> None:
        self._program, self._fields, self._rows = program, fields, rows
        self._kinds: dict[str, Kind] = {
            "TEXT": OPERAND,
            "USER": user_kind(fields, MAX_OPERAND),
            "NUMBER": Number(fields.decimal),
            "NUMBER OR TRUTH": NumberOrTruth(fields.decimal),
            "TIME": Time(fields.time_format, fields.timezone),
            "TRUTH": TRUTH,
            "ANY": PRESENCE,
        }
        self._values: dict[int, Any] = {}

    def user(self, name: str) -> pa.Array:
        return self._text("user", name, user_kind(self._fields))

    def key(self, name: str) -> pa.Array:
        return self._text("key", name, KEY)

    def time(self, name: str) -> pa.Array:
        if ("time", name) not in self._program.results:
            return self._rows.field(name, self._kinds["TIME"])
        found = self._result("time", name)
        return arrays.from_numpy(found.view(np.int64), ~np.isnat(found))

    def number(self, name: str) -> Numbers:
        if ("value", name) not in self._program.results:
            return as_floats(self._rows.field(name, self._kinds["NUMBER"]))
        found: Numbers = self._result("value", name)
        return found

    def conditions(self) -> dict[str, Mask]:
        """For each metric whose `where` is an expression, the rows of which it is true."""
        metrics = [name for use, name in self._program.results if use == "condition"]
        return {name: self._result("condition", name, f"metrics.{name}.where") == TRUE for name in metrics}

    def _text(self, use: Use, name: str, kind: Kind) -> pa.Array:
        """A derived user or key is read as if the input had held it."""
        if (use, name) not in self._program.results:
            return self._rows.field(name, kind)
        column = self._result(use, name).column()
        # A derived key has few distinct values, as a rule, and each is then checked and hashed once.
        repeats = use == "key" and len(column) >= _MANY_ROWS
        return self._rows.read(name, column.dictionary_encode() if repeats else column, kind)

    def _result(self, use: Use, name: str, label: str | None = None) -> Any:
        with np.errstate(all="ignore"):
            for place in self._program.steps_for(use, name):
                if place not in self._values:
                    self._values[place] = self._run(self._program.steps[place], label or name)
        return self._values[self._program.results[use, name]]

    def _run(self, step: Step, name: str) -> Any:
        args = [self._values[place] for place in step.args]
        if step.op == "constant":
            return values.constant(len(self._rows), *step.constants)
        if step.op == "cell":
            field, reading, lenient = step.constants
            return _held(reading, self._rows.field(field, self._kinds[reading], lenient=lenient))
        if step.op in _CONVERSIONS:
            return self._convert(args[0], _CONVERSIONS[step.op], name, *step.constants)
        if step.op in times.OPERATIONS:
            return times.OPERATIONS[step.op](self._fields.timezone, *args, *step.constants)
        if len(args) > 1 and isinstance(self._rows, ElementTally):
            args = [self._copyable(arg, self._rows, name) if isinstance(arg, Strings) else arg for arg in args]
        result = _OPERATIONS[step.op](*args, *step.constants)
        return self._bounded(result, name) if isinstance(result, Strings) and step.op in texts.GROWING else result

    def _convert(self, value: Value, reading: str, name: str, lenient: bool) -> Value:
        """Text and numbers become another type just as a cell would."""
        # Adding zero takes the sign from -0.
        cells = value.column() if isinstance(value, Strings) else arrays.from_numpy(value + 0.0, ~np.isnan(value))
        kind = self._kinds[reading]
        return _held(reading, read_column(cells, kind).values if lenient else self._rows.read(name, cells, kind))

    def _copyable(self, value: Strings, elements: ElementTally, name: str) -> Strings:
        """The same texts, but null in the rows that are rejected for the size of their copies."""
        lengths = np.diff(arrays.to_bytes(value.entries)[1]) * arrays.valid(value.entries)
        too_many = np.bincount(elements.rows, value.by_row(lengths))[elements.rows] > MAX_COPIED
        if not too_many.any():
            return value
        elements.reject(name, too_many, lambda _: _TOO_MANY_COPIES)
        entries = pa.concat_arrays([value.entries, pa.nulls(1, value.entries.type)])
        return Strings(entries, np.where(too_many, len(lengths), value.by_row(np.arange(len(lengths)))))

    def _bounded(self, value: Strings, name: str) -> Strings:
        too_long = np.diff(arrays.to_bytes(value.entries)[1]) > MAX_OPERAND
        if not too_long.any():
            return value
        too_long &= arrays.valid(value.entries)
        self._rows.reject(name, value.by_row(too_long), lambda _: _TOO_LONG)
        return Strings(value.entries.take(arrays.from_numpy(np.arange(len(too_long)), ~too_long)), value.codes)


def _held(reading: str, column: pa.Array) -> Value:
    if reading in ("TEXT", "USER"):
        return Strings.of(column)
    if reading == "TIME":
        return times.from_arrow(column)
    if reading in ("NUMBER", "NUMBER OR TRUTH"):
        return as_floats(column)
    return values.truths(arrays.to_numpy(column, np.int64) != 0, ~arrays.valid(column))
