"""Reads `[fields]` and a metric's conditions, and checks them against their uses."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stream_dp.spec.expressions.compiler import Compiler
from stream_dp.spec.expressions.program import Use
from stream_dp.spec.expressions.tree import FIELD, LISTED, Node, literal
from stream_dp.spec.fields import FieldError
from stream_dp.spec.metric import ENTRY_TEST
from stream_dp.spec.model import IdRules, Spec

MAX_FIELDS = 256


@contextmanager
def _at(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FieldError(path, str(error)) from None


def read_expression(path: str, text: object, derived: Mapping[str, Node], later: Collection[str] = ()) -> Node:
    """A name stands for the field in `derived` if there is one, and else for a field of the input."""
    from stream_dp.spec.expressions.sql import parse

    def field(name: str) -> Node:
        if name in later:
            raise ValueError(f"uses {name}, which is derived further down; move that above it")
        return derived.get(name) or Node(FIELD, value=name)

    with _at(path):
        if not isinstance(text, str):
            raise ValueError('must be a SQL expression in quotes, such as "lower(email)". Quote a name that has a dot')
        return parse(text, field)


def read_derived(table: object) -> dict[str, Node]:
    if not isinstance(table, dict) or len(table) > MAX_FIELDS:
        raise FieldError("fields", f'must be a table of up to {MAX_FIELDS} lines such as page = "lower(url)"')
    derived: dict[str, Node] = {}
    for name, text in table.items():
        if not isinstance(name, str) or not name or name != name.strip():
            raise FieldError("fields", f"{name!r} is not a usable name")
        derived[name] = read_expression(f"fields.{name}", text, derived, table.keys() - {*derived, name})
    return derived


def with_tests_read(path: str, table: Mapping[str, Any], derived: Mapping[str, Node]) -> dict[str, Any]:
    """A metric's table, with its `steps` and `entry.where` parsed. What has another shape is left to the model."""

    def read(place: str, text: object) -> object:
        return read_expression(f"{path}.{place}", text, derived) if isinstance(text, str) else text

    found = dict(table)
    if isinstance(steps := table.get("steps"), list | tuple):
        found["steps"] = [read(f"steps[{number}]", step) for number, step in enumerate(steps, 1)]
    if isinstance(entry := table.get("entry"), dict) and "where" in entry:
        found["entry"] = entry | {"where": read(ENTRY_TEST, entry["where"])}
    return found


def name_of_test(metric: str, place: str) -> str:
    """What one of a metric's `row_tests` is called in a program. Its `where` has the name of the metric itself."""
    return f"{metric}/{place}"


def compiler_for(spec: Spec) -> Compiler:
    time = spec.stream.time
    return Compiler(None if time in spec.derived else time, spec.stream.timezone, spec.id_rules < IdRules.EXACT)


def condition_of(spec: Spec, metric: str) -> Node | None:
    """A metric's `where`, whether it is written as SQL or as a table of fields and their values."""
    tests = tuple(
        Node(LISTED, (spec.derived.get(name) or Node(FIELD, value=name), *map(literal, values)))
        for name, values in spec.metrics[metric].where.items()
    )
    return Node("and", tests) if tests else spec.conditions.get(metric)


def check_uses(spec: Spec) -> None:
    """Raises FieldError where an expression's types do not fit, within it or in the place where it is used."""
    compiler = compiler_for(spec)
    for name, tree in spec.derived.items():
        with _at(f"fields.{name}"):
            compiler.check(tree)
    for path, use, used in _uses(spec):
        if (name := used or "") in spec.derived:
            with _at(f"{path}: fields.{name}"):
                if use == "user" and not spec.derived[name].fields:
                    raise ValueError("reads no field, so all events would be one user's")
                compiler.add(use, name, spec.derived[name])
    for name, metric in spec.metrics.items():
        if name in spec.conditions:
            with _at(f"metrics.{name}.where"):
                compiler.add("condition", name, spec.conditions[name])
        for place, test in metric.row_tests.items():
            with _at(f"metrics.{name}.{place}"):
                compiler.add("condition", name_of_test(name, place), test)
        if metric.dimensions and metric.value in spec.derived:
            raise FieldError(f"metrics.{name}.value", "is derived, and an expression cannot give a vector")
        if metric.each in spec.derived:
            raise FieldError(f"metrics.{name}.each", "is derived, and an expression cannot give a list")


def _uses(spec: Spec) -> Iterable[tuple[str, Use, str | None]]:
    yield "stream.user", "user", spec.stream.user
    yield "stream.time", "time", spec.stream.time
    for name, metric in spec.metrics.items():
        yield f"metrics.{name}.value", "value", metric.value
        for part, fields in (("by", (*metric.own_by, *metric.entry_fields)), ("where", metric.where)):
            for field in fields:
                yield f"metrics.{name}.{part}", "key", field
