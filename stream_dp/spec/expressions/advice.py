"""Warnings about a spec that is valid, and probably does not say what was meant."""

from __future__ import annotations

from collections.abc import Iterator

from stream_dp.spec.expressions.program import outcomes
from stream_dp.spec.model import KEY_SEPARATOR, Spec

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


def likely_mistakes(spec: Spec) -> list[str]:
    return [*_split_users(spec), *(warning for name in spec.metrics for warning in _matches_nothing(spec, name))]


def _split_users(spec: Spec) -> Iterator[str]:
    tree = spec.derived.get(spec.stream.user)
    for node in tree.walk() if tree else ():
        sources = {outcome.fields for outcome in outcomes(node) if outcome.fields}
        if node.op in ("case", "coalesce", "least", "greatest") and len(sources) > 1:
            yield (
                f"stream.user: {node} can make one person two users, or more: one for each id that their events "
                "carry. Each of those gets the whole bound, so that person is protected less than epsilon says"
            )
            return


def _matches_nothing(spec: Spec, name: str) -> Iterator[str]:
    metric = spec.metrics[name]
    for path, values in metric.where.items():
        field, _, last = path.rpartition(".")
        if field and (sign := _OPERATORS.get(last.lower().lstrip("$"))):
            shown = [value if value.lstrip("-").replace(".", "", 1).isdecimal() else f"'{value}'" for value in values]
            operand = f"({', '.join(shown)})" if sign.endswith("in") else shown[0]
            yield (
                f"metrics.{name}.where: {last} is no operator here: this looks for a field named {path}, and without "
                f'one the metric is pure noise. Write where = "{field} {sign} {operand}"'
            )
        elif "*" in values:
            yield f'metrics.{name}.where.{path}: "*" matches only an asterisk. Write where = "{path} is not null"'
    in_file = (key.split(KEY_SEPARATOR) for key in spec.key_files.get(name, ()) if "*" in key)
    if any("*" in values for values in (*(metric.keys or {}).values(), *in_file)) and metric.other != "*":
        yield (
            f'metrics.{name}.keys: "*" matches only an asterisk. For every value set discover = true, and for the '
            'unlisted ones other = "(other)"'
        )
