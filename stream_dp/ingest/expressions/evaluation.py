"""Runs a program on the rows of one piece."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Mask
from stream_dp.ingest.expressions import numbers, texts, times, values
from stream_dp.ingest.expressions.values import FALSE, TRUE, Numbers, Strings, Times, Value
from stream_dp.ingest.fields import operands
from stream_dp.ingest.fields.column import CellKind, read_column
from stream_dp.ingest.fields.numbers import EITHER_MARK, Number, as_floats
from stream_dp.ingest.fields.tally import KeptRows
from stream_dp.ingest.fields.texts import KEY, MAX_OPERAND, OPERAND
from stream_dp.ingest.fields.times import Time
from stream_dp.ingest.fields.users import user_kind
from stream_dp.ingest.raw_rows import Style
from stream_dp.ingest.spelling import NearMiss, Spellings, sample
from stream_dp.ingest.wanted import Fields
from stream_dp.spec.expressions.program import Program, Step, Use

_OPERATIONS = {**values.OPERATIONS, **numbers.OPERATIONS, **texts.OPERATIONS}
_MANY_ROWS = 4096
_TOO_LONG = f"makes a text that is longer than {MAX_OPERAND:,} bytes"
_NEITHER = "is neither a number nor a time"
_MIXED = "is a number, and the field beside it in the expression is a time: cast both to timestamp"

_spellings = lru_cache(maxsize=1024)(Spellings)


class Evaluation:
    """Each method gives a field: by its expression if it is derived, and else from its cells.

    A step is run when a result first needs it, so a row that has no user is skipped before it can be rejected.
    """

    def __init__(self, program: Program, fields: Fields, rows: KeptRows, style: Style) -> None:
        self._program, self._fields, self._rows = program, fields, rows
        self._decimal = fields.decimal or (EITHER_MARK if style is Style.SEMICOLONS else None)
        self._nulls = () if style is Style.TYPED else operands.CSV_NULLS
        self._stream_time = Time(fields.time_format, fields.timezone)
        # By the names that a program's steps have for them.
        self._kinds: dict[str, CellKind] = {
            "TEXT": operands.Written(self._nulls, fields.timezone),
            "CANONICAL": OPERAND,
            "KEY": KEY,
            "USER": user_kind(fields.ids_as_written, MAX_OPERAND),
            "NUMBER": operands.Operand(self._decimal),
            "WHOLE": operands.Whole(self._decimal),
            "FLOAT": operands.Operand(self._decimal),
            "PLAIN NUMBER": Number(self._decimal),
            "TIME": Time(fields.time_format, fields.timezone, or_usual=True)
            if fields.time_format
            else self._stream_time,
            "STRICT TIME": self._stream_time,
            "TRUTH": operands.Truth(),
            "ANY": operands.IsPresent(self._nulls),
        }
        self._values: dict[int, Any] = {}

    def user(self, name: str) -> pa.Array:
        return self._text("user", name, user_kind(self._fields.ids_as_written))

    def key(self, name: str) -> pa.Array:
        return self._text("key", name, KEY)

    def time(self, name: str) -> pa.Array:
        if ("time", name) not in self._program.results:
            return self._rows.field(name, self._stream_time)
        found = self._result("time", name)
        return arrays.from_numpy(found.view(np.int64), ~np.isnat(found))

    def number(self, name: str) -> Numbers:
        if ("value", name) not in self._program.results:
            return as_floats(self._rows.field(name, Number(self._decimal)))
        return numbers.as_floats(self._result("value", name))

    def conditions(self) -> dict[str, Mask]:
        """For each metric's `where`, and each of its other tests, the rows of which it is true."""
        names = [name for use, name in self._program.results if use == "condition"]
        places = {name: name.replace("/", ".") if "/" in name else f"{name}.where" for name in names}
        return {name: self._result("condition", name, f"metrics.{place}") == TRUE for name, place in places.items()}

    def near_misses(self) -> Iterator[tuple[str, NearMiss]]:
        """For each metric, a text that its `where` would have matched in another spelling. Call `conditions` first."""
        for metric, place, subject, listed in self._program.lists_in_conditions:
            left_out = self._values[self._program.results["condition", metric]] != TRUE
            if len(rows := sample(np.flatnonzero(left_out & (self._values[place] == FALSE) & self._rows.kept))):
                found: Strings = self._values[subject]
                entries = rows if found.codes is None else np.unique(found.codes[rows])
                if miss := _spellings(listed).near_miss(found.entries.take(arrays.from_numpy(entries)).to_pylist()):
                    yield metric, miss

    def _text(self, use: Use, name: str, kind: CellKind) -> pa.Array:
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
            return self._cell(*step.constants)
        if step.op == "time cell":
            return self._time_cell(*step.constants)
        if step.op == "convert":
            return self._convert(args[0], name, *step.constants)
        if step.op in times.OPERATIONS:
            return times.OPERATIONS[step.op](self._fields.timezone, *args, *step.constants)
        result = _OPERATIONS[step.op](*args, *step.constants)
        return self._bounded(result, name) if isinstance(result, Strings) and step.op in texts.GROWING else result

    def _cell(self, field: str, reading: str, lenient: bool, literals: tuple[str, ...] = ()) -> Any:
        is_compared = reading == "COMPARED"
        kind = operands.Compared(self._nulls, self._fields.timezone, literals) if is_compared else self._kinds[reading]
        value = _held(reading, self._rows.field(field, kind, lenient=lenient))
        if reading in ("NUMBER", "WHOLE"):
            return numbers.with_excess(value, lambda: self._rows.reading(field, operands.Excess()).values)
        return value

    def _time_cell(self, field: str, group: tuple[str, ...]) -> Times:
        """The field as a time, in the rows where a field of its group is no number. Elsewhere it is null."""
        readings = {name: self._rows.reading(name, self._kinds["NUMBER"]) for name in group}
        no_numbers = np.logical_or.reduce([reading.bad for reading in readings.values()])
        never = np.full(len(self._rows), np.datetime64("NaT", "ns"))
        if not no_numbers.any():
            return never
        as_number, as_time = readings[field], self._rows.reading(field, self._kinds["TIME"])
        self._rows.reject(field, as_number.bad & as_time.bad, lambda _: _NEITHER)
        is_beside_a_time = np.logical_or.reduce(
            [reading.bad & ~self._rows.reading(name, self._kinds["TIME"]).bad for name, reading in readings.items()]
        )
        self._rows.reject(field, is_beside_a_time & arrays.valid(as_number.values), lambda _: _MIXED)
        return np.where(as_number.bad, times.from_arrow(as_time.values), never)

    def _convert(self, value: Value, name: str, reading: str, lenient: bool, exact: bool) -> Any:
        """Text and numbers become another type just as a cell would. Unless `exact`, a long integer is a float."""
        cells = value.column() if isinstance(value, Strings) else numbers.as_cells(value, exact)
        kind = self._kinds[reading]
        found = _held(reading, read_column(cells, kind).values if lenient else self._rows.read(name, cells, kind))
        if reading in ("NUMBER", "WHOLE"):
            return numbers.with_excess(found, lambda: read_column(cells, operands.Excess()).values)
        return found

    def _bounded(self, value: Strings, name: str) -> Strings:
        too_long = np.diff(arrays.to_bytes(value.entries)[1]) > MAX_OPERAND
        if not too_long.any():
            return value
        too_long &= arrays.valid(value.entries)
        self._rows.reject(name, value.by_row(too_long), lambda _: _TOO_LONG)
        return Strings(value.entries.take(arrays.from_numpy(np.arange(len(too_long)), ~too_long)), value.codes)


def _held(reading: str, column: pa.Array) -> Any:
    if reading in ("TIME", "STRICT TIME"):
        return times.from_arrow(column)
    if reading in ("TRUTH", "ANY"):
        return values.truths(arrays.to_numpy(column, np.int64) != 0, ~arrays.valid(column))
    return as_floats(column) if column.type == pa.float64() else Strings.of(column)
