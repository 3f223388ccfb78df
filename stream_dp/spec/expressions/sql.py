"""SQL text to a tree. sqlglot parses it, and whatever is not listed here is refused."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Callable
from typing import Any

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from stream_dp.spec.expressions.functions import ALIASES, ALLOWED, CASTS, FUNCTIONS
from stream_dp.spec.expressions.intervals import parse_interval
from stream_dp.spec.expressions.tree import INTERVAL, LITERAL, MAX_CHARACTERS, MAX_DEPTH, MAX_TERMS, Node, literal

# sqlglot rewrites the calls that it knows. Under this prefix it knows none, and leaves their arguments as written.
_PREFIX = "call_"
_BINARY: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.NullSafeNEQ: "is distinct from",
    exp.Like: "like",
    exp.ILike: "ilike",
}
_CHAINS: dict[type, str] = {exp.And: "and", exp.Or: "or", exp.DPipe: "||"}
_TYPES = {
    "DOUBLE": "double",
    "INT": "integer",
    "BIGINT": "integer",
    "TEXT": "varchar",
    "VARCHAR": "varchar",
    "BOOLEAN": "boolean",
    "DATE": "date",
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ"), "timestamp"),
}
_NEVER = (TokenType.SELECT, TokenType.SEMICOLON, TokenType.L_BRACE, TokenType.OVER)
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep, with the fields that it uses written out; simplify it"


def parse(text: str, field: Callable[[str], Node]) -> Node:
    """Raises ValueError. `field` gives what a name stands for."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters; shorten it")
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise ValueError("holds a NUL character, or is not valid Unicode text")
    dialect = DuckDB()
    try:
        tokens = dialect.tokenize(text)
        if not tokens:
            raise ValueError('is empty; write an expression, such as "status < 500"')
        _check_tokens(tokens)
        [parsed] = dialect.parser().parse_into(exp.Condition, tokens, text)
        tree = _Translator(field).node(parsed)
    except TokenError:
        raise ValueError("has a quote or a comment that is not closed") from None
    except ParseError as error:
        raise ValueError(_syntax_error(error)) from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if tree.depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if tree.terms > MAX_TERMS:
        raise ValueError(f"has more than {MAX_TERMS:,} terms, with the fields that it uses written out; simplify it")
    return tree


def _syntax_error(error: ParseError) -> str:
    [fault, *_] = error.errors or [{}]
    line = f"line {fault['line']}, " if (fault.get("line") or 1) > 1 else ""
    found = fault.get("highlight") or ""
    column = (fault.get("col") or 1) - max(len(found) - 1, 0)
    return (
        f"is not a whole SQL expression: the fault is at or just after `{found}` ({line}character {column}). Text goes "
        f"in 'single quotes', and a field with an unusual name in \"double quotes\". {ALLOWED}"
    )


def _check_tokens(tokens: list[Token]) -> None:
    """Refuse unknown functions and deep brackets before parsing, and mark the known functions."""
    depth = 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        kind, name = token.token_type, token.text.lower()
        depth += (kind == TokenType.L_PAREN) - (kind == TokenType.R_PAREN)
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if kind not in (TokenType.STRING, TokenType.IDENTIFIER) and name in ("~", "!~", "~*", "!~*"):
            raise ValueError(
                f"the operator {name} is not allowed; write regexp_matches(url, '^/shop'), or like '/shop%'"
            )
        is_call = following is not None and following.token_type == TokenType.L_PAREN and kind != TokenType.STRING
        if is_call and ALIASES.get(name, name) in FUNCTIONS:
            token.token_type, token.text = TokenType.VAR, _PREFIX + name
        elif kind in _NEVER or (is_call and kind == TokenType.VAR and name not in ("cast", "try_cast")):
            near = difflib.get_close_matches(name, FUNCTIONS, n=1, cutoff=0.75)
            hint = f"; did you mean {near[0]}?" if near else "."
            raise ValueError(f"`{token.text}` (character {token.start + 1}) is not allowed{hint} {ALLOWED}")


def _refused(parsed: Any, advice: str = ALLOWED) -> ValueError:
    return ValueError(f"`{parsed.sql('duckdb').lower().replace(_PREFIX, '')[:80]}` is not allowed. {advice}")


def _has_only(parsed: Any, *parts: str) -> bool:
    return not any(value for name, value in parsed.args.items() if name not in parts)


def _negated(node: Node, negate: object = True) -> Node:
    return Node("not", (node,)) if negate else node


class _Translator:
    def __init__(self, field: Callable[[str], Node]) -> None:
        self._field = field

    def node(self, parsed: Any) -> Node:
        kind = type(parsed)
        if kind in _BINARY:
            return _negated(self._of(_BINARY[kind], parsed.this, parsed.expression), parsed.args.get("negate"))
        if kind in _CHAINS:
            operands = []
            while type(parsed) is kind:
                operands.append(parsed.expression)
                parsed = parsed.this
            return self._of(_CHAINS[kind], parsed, *reversed(operands))
        match parsed:
            case exp.Paren():
                return self.node(parsed.this)
            case exp.Column() | exp.Dot() | exp.Bracket():
                return self._field(".".join(_path(parsed)))
            case exp.Interval() if isinstance(parsed.this, exp.Literal):
                text = f"{parsed.this.name} {parsed.text('unit')}".strip().lower()
                parse_interval(text)
                return Node(INTERVAL, value=text)
            case exp.Interval():
                raise _refused(parsed, "An interval is a constant. To add a number of days, write date(time) + days")
            case exp.Literal():
                return literal(parsed.this if parsed.is_string else _number(parsed.this))
            case exp.Boolean() | exp.Null():
                return literal(parsed.this)
            case exp.Neg():
                inner = self.node(parsed.this)
                is_number = inner.op == LITERAL and isinstance(inner.value, float)
                return literal(0.0 - float(inner.value or 0)) if is_number else Node("-", (literal(0.0), inner))
            case exp.Not():
                return _negated(self.node(parsed.this))
            case exp.NullSafeEQ():
                return _negated(self._of("is distinct from", parsed.this, parsed.expression))
            case exp.Is() if isinstance(parsed.expression, exp.Null):
                return _negated(self._of("is null", parsed.this), parsed.args.get("negate"))
            case exp.Is() if isinstance(parsed.expression, exp.Boolean):
                differs = self._of("is distinct from", parsed.this, parsed.expression)
                return _negated(differs, not parsed.args.get("negate"))
            case exp.In() if parsed.expressions and _has_only(parsed, "this", "expressions"):
                return self._of("in", parsed.this, *parsed.expressions)
            case exp.Between() if _has_only(parsed, "this", "low", "high"):
                value, low, high = (self.node(parsed.args[part]) for part in ("this", "low", "high"))
                return Node("and", (Node(">=", (value, low)), Node("<=", (value, high))))
            case exp.Case():
                return self._case(parsed)
            case exp.Cast() if _has_only(parsed, "this", "to", "safe", "requires_string"):
                if parsed.to.this.name not in _TYPES or parsed.to.expressions:
                    raise _refused(parsed, f"Cast to one of {', '.join(CASTS)}")
                op = "try_cast" if isinstance(parsed, exp.TryCast) else "cast"
                return Node(op, (self.node(parsed.this),), _TYPES[parsed.to.this.name])
            case exp.Anonymous() if parsed.name.startswith(_PREFIX) and parsed.expressions:
                name = parsed.name.removeprefix(_PREFIX)
                if ALIASES.get(name, name) in FUNCTIONS:
                    return self._of(ALIASES.get(name, name), *parsed.expressions)
            case exp.IntDiv():
                raise _refused(parsed, "Write floor(a / b)")
        raise _refused(parsed)

    def _of(self, op: str, *parsed: Any) -> Node:
        return Node(op, tuple(map(self.node, parsed)))

    def _case(self, parsed: Any) -> Node:
        subject = None if parsed.this is None else self.node(parsed.this)
        args = []
        for branch in parsed.args["ifs"]:
            when = self.node(branch.this)
            args += [when if subject is None else Node("=", (subject, when)), self.node(branch.args["true"])]
        otherwise = parsed.args.get("default")
        return Node("case", (*args, literal(None) if otherwise is None else self.node(otherwise)))


def _path(parsed: Any) -> list[str]:
    if isinstance(parsed, exp.Identifier) and parsed.name.strip():
        return [parsed.name]
    if isinstance(parsed, exp.Dot):
        return [*_path(parsed.this), *_path(parsed.expression)]
    if isinstance(parsed, exp.Bracket):
        index = ",".join(each.sql() for each in parsed.expressions)
        if not re.fullmatch("-?[1-9][0-9]{0,8}", index):
            raise _refused(parsed, "An array's elements count from [1], or from [-1] at the end")
        *outer, last = _path(parsed.this)
        return [*outer, f"{last}[{index}]"]
    if isinstance(parsed, exp.Column):
        parts = (parsed.args.get(part) for part in ("catalog", "db", "table", "this"))
        return [name for part in parts if part is not None for name in _path(part)]
    raise _refused(parsed, f'Name a field, as in device.os or "User ID". {ALLOWED}')


def _number(text: str) -> float:
    value = float(text)
    if math.isinf(value) or (text.isdecimal() and value >= 2**53):
        raise ValueError(f"`{text[:40]}` is too large for a number, which has 15 exact digits; put an id in 'quotes'")
    return value
