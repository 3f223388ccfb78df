"""An expression as a tree, with the derived fields that it uses written out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

MAX_CHARACTERS = 10_000
MAX_TERMS = 2_000
MAX_DEPTH = 30

FIELD, LITERAL, INTERVAL = "field", "literal", "interval"
# Whether its first argument, read as a key, is one of the others. The table form of `where` compiles to this.
LISTED = "listed"
COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")
ARITHMETIC = ("+", "-", "*", "/", "%")

_INFIX = (*COMPARISONS, *ARITHMETIC, "||", "and", "or", "like", "ilike", "is distinct from")
_IS_BARE = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII).fullmatch
_CONSTANTS = {"null": None, "true": True, "false": False}


@dataclass(frozen=True)
class Node:
    """`value` is a field's name, a literal's value, an interval's text, or the type that a cast is to.

    The arguments of `case` are each condition and its result in turn, and last the result for no condition.
    """

    op: str
    args: tuple[Node, ...] = ()
    value: str | float | bool | None = None

    @cached_property
    def terms(self) -> int:
        return 1 + sum(arg.terms for arg in self.args)

    @cached_property
    def depth(self) -> int:
        return 1 + max((arg.depth for arg in self.args), default=0)

    def walk(self) -> Iterator[Node]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields of the input that it reads."""
        return tuple(dict.fromkeys(str(node.value) for node in self.walk() if node.op == FIELD))

    def __str__(self) -> str:
        """The expression in one standard spelling. The ledger pins this text, so it must never change."""
        if self.op in (FIELD, LITERAL):
            return _name(str(self.value)) if self.op == FIELD else _literal(self.value)
        if self.op == INTERVAL:
            return f"(interval '{self.value}')"
        args = [str(arg) for arg in self.args]
        inner = [f"({text})" if arg.is_operator else text for arg, text in zip(self.args, args, strict=True)]
        if self.op in _INFIX:
            return f" {self.op} ".join(inner)
        if self.op == "case":
            branches = (f"when {when} then {then}" for when, then in zip(args[:-1:2], args[1::2], strict=True))
            return f"case {' '.join(branches)} else {args[-1]} end"
        return {
            "not": f"not {inner[0]}",
            "is null": f"{inner[0]} is null",
            "in": f"{inner[0]} in ({', '.join(args[1:])})",
            "cast": f"cast({args[0]} as {self.value})",
            "try_cast": f"try_cast({args[0]} as {self.value})",
        }.get(self.op, f"{self.op}({', '.join(args)})")

    @property
    def is_operator(self) -> bool:
        return self.op in (*_INFIX, "not", "is null", "in")


def literal(value: str | float | bool | None) -> Node:
    return Node(LITERAL, value=value)


def _name(name: str) -> str:
    return name if _IS_BARE(name) and name.lower() not in _CONSTANTS else '"{}"'.format(name.replace('"', '""'))


def _literal(value: str | float | bool | None) -> str:
    if isinstance(value, str):
        return "'{}'".format(value.replace("'", "''"))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return next(word for word, constant in _CONSTANTS.items() if constant is value)
