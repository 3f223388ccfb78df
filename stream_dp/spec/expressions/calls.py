"""Checks the constant arguments of a function, and names the operation that carries it out."""

from __future__ import annotations

from typing import Any

from stream_dp.spec.expressions import patterns
from stream_dp.spec.expressions.functions import DATE_UNITS, SIGNATURES, Signature, Type
from stream_dp.spec.expressions.patterns import Call
from stream_dp.spec.expressions.tree import LITERAL, Node

_LIKE = Signature(Type.TEXT, Type.TRUTH, "", (str,))
_MAX_WHOLE = 1_000_000


def resolve(call: Node) -> tuple[Node, Type, Call]:
    """The one argument that differs by row, its type, and what is done to it. Raises ValueError."""
    try:
        return _resolve(call)
    except ValueError as error:
        raise ValueError(f"`{str(call)[:200]}`: {error}") from None


def _resolve(call: Node) -> tuple[Node, Type, Call]:
    subject, *rest = call.args
    if call.op == "date_trunc":
        if len(rest) != 1 or subject.op != LITERAL or str(subject.value).lower() not in DATE_UNITS:
            raise ValueError(f"write it as date_trunc('week', time), with one of {', '.join(DATE_UNITS)}")
        return rest[0], Type.TIME, ("date", (str(subject.value).lower(),))
    if call.op in ("like", "ilike"):
        [pattern] = _constants(rest, _LIKE, f"text {call.op} 'pattern%'")
        if call.op == "ilike":
            subject, pattern = Node("lower", (subject,)), "".join(letter.lower()[0] for letter in pattern)
        return subject, Type.TEXT, patterns.like(pattern)
    signature = SIGNATURES[call.op]
    return subject, signature.takes, _operation(call.op, _constants(rest, signature, f"{call.op}({signature.usage})"))


def _constants(nodes: list[Node], signature: Signature, usage: str) -> list[Any]:
    values = [node.value if node.op == LITERAL else None for node in nodes]
    values = [int(v) if isinstance(v, float) and v.is_integer() and abs(v) <= _MAX_WHOLE else v for v in values]
    needed = signature.constants[: max(len(values), len(signature.constants) - signature.optional)]
    if tuple(map(type, values)) != needed:
        constant = ", in which only the first argument may come from the row" if signature.constants else ""
        raise ValueError(f"write it as {usage}{constant}")
    return values


def _operation(name: str, constants: list[Any]) -> Call:
    match name, constants:
        case "regexp_matches", _:
            return patterns.regexp_matches(*constants)
        case "regexp_extract", _:
            return patterns.regexp_extract(*constants)
        case "regexp_replace", _:
            return patterns.regexp_replace(*constants)
        case ("replace" | "split_part", ["", _]) | ("trim", [""]):
            raise ValueError("the text to look for is empty")
        case "replace", [old, new]:
            return name, (old, patterns.replacement(new))
        case ("split_part", [_, 0]) | ("substring", [0, *_]):
            raise ValueError("places count from 1, or from -1 at the end")
        case "substring", [_, length] if length < 0:
            raise ValueError("the length is below zero")
        case "round", [digits] if abs(digits) > 15:
            raise ValueError("the digits must be from -15 to 15")
    return name, tuple(constants)
