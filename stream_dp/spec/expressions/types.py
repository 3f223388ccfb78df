"""The type of an expression. A field's type comes from how it is used, and never from the data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from stream_dp.spec.expressions.functions import CASTS, CHOICES, SIGNATURES, Type
from stream_dp.spec.expressions.intervals import parse_interval
from stream_dp.spec.expressions.tree import ARITHMETIC, FIELD, INTERVAL, LITERAL, Node

TEXT, NUMBER, TRUTH, TIME, DATE, DURATION, VERSION = Type

# These give one of their arguments as it is, so a cast or a comparison applies to each argument as to a lone field.
PICKS = ("case", "coalesce", "nullif")

_LITERALS = {str: TEXT, float: NUMBER, bool: TRUTH}
_OTHERS = {"concat": TEXT, "||": TEXT, "date_trunc": DATE, INTERVAL: DURATION}
_TIME_LITERAL = re.compile(r"\d{4}-\d\d-\d\d(?P<clock>[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?")


class Sum(NamedTuple):
    """The types of a sum or difference, and of its two sides."""

    gives: Type
    left: Type
    right: Type


def is_text(node: Node) -> bool:
    return node.op == LITERAL and isinstance(node.value, str)


def outcomes(choice: Node) -> Sequence[Node]:
    """The arguments of a `case` or one of CHOICES that are not its conditions."""
    return (*choice.args[1::2], choice.args[-1]) if choice.op == "case" else choice.args


def picked(nodes: Sequence[Node]) -> list[Node]:
    """The nodes, with each choice replaced by what it may give."""
    found = []
    for node in nodes:
        found += picked(node.args[:1] if node.op == "nullif" else outcomes(node)) if node.op in PICKS else [node]
    return found


def is_time_literal(node: Node, *, with_clock: bool) -> bool:
    found = _TIME_LITERAL.fullmatch(str(node.value)) if is_text(node) else None
    return found is not None and (found["clock"] is not None or not with_clock)


class Types:
    """`time` is the input's field that is known to be a time."""

    def __init__(self, time: str | None) -> None:
        self._time = time
        self._known: dict[int, tuple[Node, Type | None]] = {}

    def of(self, node: Node) -> Type | None:
        """None for a field, a null, or a choice among those: they take the type that their place needs."""
        # By identity, since the literals 1 and true are equal. The node is kept so that its id is not used again.
        if id(node) not in self._known:
            self._known[id(node)] = node, self._find(node)
        return self._known[id(node)][1]

    def _find(self, node: Node) -> Type | None:
        if node.op == FIELD:
            return TIME if node.value == self._time else None
        if node.op == LITERAL:
            return _LITERALS.get(type(node.value))
        if node.op in ("case", *CHOICES):
            return self.common(node, outcomes(node))
        if node.op in ("cast", "try_cast"):
            return CASTS[str(node.value)]
        if node.op in SIGNATURES:
            return SIGNATURES[node.op].gives
        if node.op in ("+", "-"):
            return self.of_sum(node).gives
        return NUMBER if node.op in ARITHMETIC else _OTHERS.get(node.op, TRUTH)

    def is_open_difference(self, node: Node) -> bool:
        """Whether it is `a - b` of two fields, which is a number unless its place needs a duration."""
        return node.op == "-" and not any(map(self.of, node.args))

    def of_sum(self, node: Node) -> Sum:
        left, right = (None if is_text(arg) else self.of(arg) for arg in node.args)
        if {left, right} & {TIME, DURATION}:
            pairs = zip(node.args, (left, right), strict=True)
            left, right = (DURATION if self.is_open_difference(arg) else kind for arg, kind in pairs)
        if node.op == "+" and (left in (DURATION, NUMBER, None) and right not in (left, DURATION, NUMBER)):
            gives, other, one = self._of_sum(node.op, right, left, node.args[0])
            return Sum(gives, one, other)
        return self._of_sum(node.op, left, right, node.args[1])

    def _of_sum(self, op: str, left: Type | None, right: Type | None, added: Node) -> Sum:
        if right is DURATION:
            is_whole_days = added.op == INTERVAL and not parse_interval(str(added.value)).nanoseconds
            kind = left if left is DURATION or (left is DATE and is_whole_days) else TIME
            return Sum(kind, kind, DURATION)
        if left is DATE and (right is NUMBER or op == "+"):
            return Sum(DATE, DATE, NUMBER)
        if op == "-" and TIME in (left, right):
            return Sum(DURATION, TIME, TIME)
        return Sum(NUMBER, DATE, DATE) if op == "-" and DATE in (left, right) else Sum(NUMBER, NUMBER, NUMBER)

    def common(self, whole: Node, nodes: Sequence[Node]) -> Type | None:
        """The one type as which all these nodes are read."""
        others = [node for node in nodes if not is_text(node)]
        if DURATION in map(self.of, others):
            others = [node for node in others if not self.is_open_difference(node)]
        types = {kind for node in others if (kind := self.of(node))}
        if any(map(is_text, nodes)) and not types & {TIME, DATE, VERSION}:
            types.add(TEXT)
        if types in ({TRUTH, NUMBER}, {DATE, TIME}):
            return NUMBER if NUMBER in types else TIME
        if len(types) > 1:
            raise ValueError(f"`{str(whole)[:200]}` mixes {' and '.join(sorted(types))}; cast one, or mend its quotes")
        return next(iter(types), None)
