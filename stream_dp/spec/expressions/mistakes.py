"""Finds what is well formed in a spec, and almost surely not what was meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stream_dp.spec.expressions.tree import FIELD, Node
from stream_dp.spec.expressions.types import is_text, is_time_literal, outcomes, picked
from stream_dp.spec.fields import FieldError
from stream_dp.spec.metric.entry import ENTRY_PREFIX
from stream_dp.spec.model import Spec
from stream_dp.spec.text import KEY_SEPARATOR

# With a zero at the end of its fraction, as in '17.0', a text is a label and no number.
_NUMBER_OR_TIME = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*[1-9])?|[0-9]{1,4}([-/])[0-9]{1,2}\1[0-9].*")
_OPERATORS = {
    word: sign
    for sign, words in {
        ">=": ">= gte ge",
        ">": "> gt",
        "<=": "<= lte le",
        "<": "< lt",
        "=": "= == eq",
        "!=": "!= <> ne neq not",
        "in": "in",
        "not in": "nin not_in",
        "like": "like",
    }.items()
    for word in words.split()
}


def warnings_about(spec: Spec) -> Iterator[str]:
    tree = spec.derived.get(spec.stream.user)
    for node in tree.walk() if tree else ():
        sources = {outcome.fields for outcome in outcomes(node) if outcome.fields}
        if node.op in ("case", "coalesce", "least", "greatest") and len(sources) > 1:
            yield (
                f"stream.user: {node} can make one person two users, or more: one for each id that their events "
                "carry. Each of those gets the whole bound, so that person is protected less than epsilon says"
            )
            return


def refuse_mistakes(spec: Spec) -> None:
    """Raises FieldError for a metric that would silently match nothing."""
    for name, metric in spec.metrics.items():
        _check_lists(spec, name)
        _check_entry_fields(spec, name)
        for place, test in metric.row_tests.items():
            _check_comparisons(spec, f"metrics.{name}.{place}", test)
        for used in metric.fields_read:
            _check_comparisons(spec, f"fields.{used}", spec.derived.get(used))
        _check_comparisons(spec, f"metrics.{name}.where", spec.conditions.get(name))


def refuse_mistakes_of_a_new_stream(spec: Spec) -> None:
    """Raises SpecError. A stream that is pinned cannot change these expressions, and keeps them."""
    try:
        for used in (spec.stream.user, spec.stream.time or ""):
            _check_comparisons(spec, f"fields.{used}", spec.derived.get(used))
    except FieldError as error:
        raise spec.error(error.path, str(error)) from None


def _check_comparisons(spec: Spec, path: str, node: Node | None, negated: bool = False) -> None:
    if node is None:
        return
    if node.op in ("=", "in") and not negated and any(is_text(arg) and not arg.value for arg in node.args):
        for field in (arg for arg in node.args if arg.op == FIELD):
            raise FieldError(
                path,
                f"`{node}` is never true of an empty cell in CSV, or of a row without the field, since both are null. "
                f"Write coalesce({field}, '') = ''",
            )
    if node.op in ("<", "<=", ">", ">=") and any(
        arg.op == FIELD and arg.value != spec.stream.time for arg in picked(node.args)
    ):
        for text in (arg for arg in node.args if is_text(arg) and not is_time_literal(arg, with_clock=False)):
            if _NUMBER_OR_TIME.fullmatch(str(text.value)):
                raise FieldError(
                    path,
                    f"`{node}` would compare letter by letter, in which '60' comes after '500'. Write a number without "
                    "quotes, a time as '2024-01-05 09:00:00', version(…) for a version, or cast(… as varchar)",
                )
    for arg in node.args:
        _check_comparisons(spec, path, arg, node.op == "not")


def _check_entry_fields(spec: Spec, name: str) -> None:
    metric = spec.metrics[name]
    read = {place: test.fields for place, test in metric.row_tests.items()} | {"value": (metric.value or "",)}
    read["where"] = spec.conditions[name].fields if name in spec.conditions else tuple(metric.where)
    for place, fields in read.items() if metric.entry else ():
        for field in (field for field in fields if field.startswith(ENTRY_PREFIX)):
            raise FieldError(
                f"metrics.{name}.{place}", f"sees one row, and not the user's entry. Only `by` can name {field}"
            )


def _check_lists(spec: Spec, name: str) -> None:
    metric, table = spec.metrics[name], f"metrics.{name}"
    for path, values in metric.where.items():
        field, _, last = path.rpartition(".")
        if field and (sign := _OPERATORS.get(last.lower().lstrip("$"))):
            shown = [value if value.lstrip("-").replace(".", "", 1).isdecimal() else f"'{value}'" for value in values]
            operand = f"({', '.join(shown)})" if sign.endswith("in") else shown[0]
            raise FieldError(
                f"{table}.where",
                f'{last} is no operator here: this looks for a field named {path}. Write where = "{field} {sign} '
                f'{operand}"',
            )
        if "*" in values:
            raise FieldError(f"{table}.where.{path}", f'"*" is no wildcard. Write where = "{path} is not null"')
    in_file = (key.split(KEY_SEPARATOR) for key in spec.key_files.get(name, ()) if "*" in key)
    if any("*" in values for values in (*(metric.keys or {}).values(), *in_file)) and metric.other != "*":
        raise FieldError(
            f"{table}.keys",
            '"*" is no wildcard. For every value set discover = true, and for the unlisted ones other = "(other)"',
        )
