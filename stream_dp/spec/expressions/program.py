"""Trees to a list of typed steps. A field's type comes from how it is used, and never from the data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stream_dp.spec.expressions import calls
from stream_dp.spec.expressions.functions import CASTS, CHOICES, SIGNATURES, Type
from stream_dp.spec.expressions.tree import ARITHMETIC, COMPARISONS, FIELD, LITERAL, Node, literal
from stream_dp.spec.text import canonical
from stream_dp.spec.times import parse_instant

TEXT, NUMBER, TRUTH, TIME, DATE = Type

Use = Literal["user", "time", "key", "value", "condition"]
_NEEDS: dict[Use, Type] = {"user": TEXT, "time": TIME, "key": TEXT, "value": NUMBER, "condition": TRUTH}

# From one type to another: the operations that do it. Those of the second table need a cast, or a use in the spec.
_IMPLIED = {
    (TRUTH, NUMBER): ("truth_to_number",),
    (TEXT, TIME): ("to_time",),
    (NUMBER, TIME): ("to_time",),
    (DATE, TIME): ("midnight",),
    (TIME, DATE): ("date",),
    (TEXT, DATE): ("to_time", "date"),
}
_ON_REQUEST = {
    (TEXT, NUMBER): ("to_number",),
    (TEXT, TRUTH): ("to_truth",),
    (NUMBER, TRUTH): ("to_truth",),
    (NUMBER, TEXT): ("to_text",),
    (TRUTH, TEXT): ("truth_to_text",),
    (DATE, TEXT): ("date_to_text",),
}
_LITERALS = {str: TEXT, float: NUMBER, bool: TRUTH}


class Step(NamedTuple):
    """`args` are the places of earlier steps."""

    op: str
    args: tuple[int, ...] = ()
    constants: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Program:
    """Plain data, so that workers need no parser. `results` has the place of the step that gives each."""

    steps: tuple[Step, ...] = ()
    results: Mapping[tuple[Use, str], int] = field(default_factory=dict)

    @property
    def fields(self) -> list[str]:
        """The fields of the input that it reads."""
        return [step.constants[0] for step in self.steps if step.op == "cell"]

    def steps_for(self, use: Use, name: str) -> list[int]:
        """The places of the steps that one result needs, in order."""
        needed = {self.results[use, name]} if (use, name) in self.results else set()
        for place in range(max(needed, default=-1), -1, -1):
            if place in needed:
                needed.update(self.steps[place].args)
        return sorted(needed)

    def fields_of(self, use: Use, name: str) -> list[str]:
        return Program(tuple(self.steps[place] for place in self.steps_for(use, name))).fields


class Compiler:
    """Work that two expressions share becomes one step. `time` is the input's field that is known to be a time."""

    def __init__(self, time: str | None, timezone: str) -> None:
        self._time, self._timezone = time, timezone
        self._steps: dict[Step, int] = {}
        self._results: dict[tuple[Use, str], int] = {}
        self._is_user = False
        self._read_as: dict[object, Type] = {}

    def add(self, use: Use, name: str, tree: Node) -> None:
        """Raises ValueError if the types do not fit."""
        self._is_user, self._read_as = use == "user", {}
        # A first pass finds how the expression uses each field, which `is null` then follows.
        steps, self._steps = self._steps, {}
        self._emit(tree, _NEEDS[use], cast=use != "condition")
        self._steps = steps
        self._results[use, name] = self._emit(tree, _NEEDS[use], cast=use != "condition")

    def check(self, tree: Node) -> None:
        """Raises ValueError if no use could make the types fit."""
        self._emit(tree, _type_of(tree, self._time) or NUMBER)

    def program(self) -> Program:
        return Program(tuple(self._steps), dict(self._results))

    def _step(self, op: str, args: Iterable[int] = (), constants: Iterable[Any] = ()) -> int:
        return self._steps.setdefault(Step(op, tuple(args), tuple(constants)), len(self._steps))

    def _emit(self, node: Node, want: Type, *, cast: bool = False, lenient: bool = False) -> int:
        """The step that gives `node` as `want`. If `lenient`, what cannot be read as that is null."""
        if node.op == FIELD:
            read_as = TIME if want is DATE else want
            self._read_as.setdefault(node.value, read_as)
            reading = "USER" if self._is_user and want is TEXT else read_as.name
            step = self._step("cell", (), (node.value, reading, lenient))
            return self._step("date", [step]) if want is DATE else step
        if node.op == LITERAL and isinstance(node.value, str) and want in (TIME, DATE):
            step = self._step("constant", (), (TIME.name, parse_instant(node.value, self._timezone)))
            return self._step("date", [step]) if want is DATE else step
        # As a key, the least of two fields is still a number.
        is_ordered_key = cast and want is TEXT and node.op in ("least", "greatest")
        have = _type_of(node, self._time) or (NUMBER if is_ordered_key else want)
        way = () if have is want else _IMPLIED.get((have, want)) or (_ON_REQUEST.get((have, want)) if cast else None)
        if way is None:
            advice = "use date(…), hour(…) or epoch(…)" if have in (TIME, DATE) else "compare it, or cast it"
            raise ValueError(f"`{node}` is {have}, where {want} is needed; {advice}")
        step = self._operation(node, have)
        for op in way:
            step = self._step(op, [step], [lenient] * op.startswith("to_"))
        return step

    def _operation(self, node: Node, gives: Type) -> int:
        op, args = node.op, node.args
        if op == LITERAL:
            return self._step("constant", (), (gives.name, node.value))
        if op in ("and", "or", "not"):
            return self._step(op, [self._emit(arg, TRUTH) for arg in args])
        if op in ARITHMETIC:
            dates = op == "-" and any(_type_of(arg, self._time) is DATE for arg in args)
            return self._step(op, [self._emit(arg, DATE if dates else NUMBER) for arg in args])
        if op in (*COMPARISONS, "in", "is distinct from"):
            return self._comparison(node)
        if op == "is null":
            return self._is_null(args[0])
        if op in ("concat", "||"):
            return self._step("concat", [self._emit(arg, TEXT, cast=True) for arg in args], [op == "concat"])
        if op in ("cast", "try_cast"):
            if gives is NUMBER and args[0].op == FIELD:
                step = self._step("cell", (), (args[0].value, "NUMBER OR TRUTH", op == "try_cast"))
            else:
                step = self._emit(args[0], gives, cast=True, lenient=op == "try_cast")
            return self._step("to_whole", [step]) if node.value == "integer" else step
        if op in ("case", *CHOICES):
            return self._choice(node, gives)
        subject, takes, (op, constants) = calls.resolve(node)
        return self._step(op, [self._emit(subject, takes)], constants)

    def _is_null(self, node: Node) -> int:
        known = _type_of(node, self._time) or self._read_as.get(node.value)
        if known is None and node.op == FIELD and not self._is_user:
            return self._step("is null", [self._step("cell", (), (node.value, "ANY", False))])
        return self._step("is null", [self._emit(node, known or TEXT)])

    def _comparison(self, node: Node) -> int:
        is_order = node.op in ("<", "<=", ">", ">=")
        kind = _common_type(node, node.args, self._time) or (NUMBER if is_order else TEXT)
        if kind is DATE and any(arg.op == FIELD for arg in node.args):
            kind = TIME
        args = node.args
        if kind is TEXT and not is_order and not any(arg.op not in (FIELD, LITERAL) for arg in args):
            # A cell is read in its canonical form, so '1.0' and 'TRUE' must be too.
            args = tuple(literal(canonical(str(arg.value))) if _is_text(arg) else arg for arg in args)
        subject = self._emit(args[0], kind)
        if kind is TEXT and node.op in ("=", "!=", "in") and all(map(_is_text, args[1:])):
            found = self._step("one_of", [subject], [tuple(arg.value for arg in args[1:])])
            return self._step("not", [found]) if node.op == "!=" else found
        others = [self._emit(arg, kind) for arg in args[1:]]
        if node.op == "in":
            return self._step("or", [self._step("=", [subject, other]) for other in others])
        return self._step(node.op, [subject, *others])

    def _choice(self, node: Node, gives: Type) -> int:
        if node.op == "case":
            conditions = range(0, len(node.args) - 1, 2)
            steps = [self._emit(arg, TRUTH if at in conditions else gives) for at, arg in enumerate(node.args)]
            return self._step("case", steps)
        chosen, *others = (self._emit(arg, gives) for arg in node.args)
        if node.op == "nullif":
            if len(others) != 1:
                raise ValueError(f"`{node}`: write it as nullif(value, 'unknown')")
            equal = self._comparison(Node("=", node.args))
            return self._step("case", [equal, self._emit(literal(None), gives), chosen])
        for other in others:
            replaced = self._step("is null", [chosen])
            if node.op != "coalesce":
                replaced = self._step("or", [replaced, self._step("<" if node.op == "least" else ">", [other, chosen])])
            chosen = self._step("case", [replaced, other, chosen])
        return chosen


def _is_text(node: Node) -> bool:
    return node.op == LITERAL and isinstance(node.value, str)


def _type_of(node: Node, time: str | None) -> Type | None:
    """None for a field, a null, or a choice among those: they take the type that their place needs."""
    if node.op == FIELD:
        return TIME if node.value == time else None
    if node.op == LITERAL:
        return _LITERALS.get(type(node.value))
    if node.op in ("case", *CHOICES):
        return _common_type(node, outcomes(node), time)
    if node.op in ("cast", "try_cast"):
        return CASTS[str(node.value)]
    if node.op in SIGNATURES:
        return SIGNATURES[node.op].gives
    return NUMBER if node.op in ARITHMETIC else {"concat": TEXT, "||": TEXT, "date_trunc": DATE}.get(node.op, TRUTH)


def outcomes(choice: Node) -> Sequence[Node]:
    """The arguments of a `case` or one of CHOICES that are not its conditions."""
    return (*choice.args[1::2], choice.args[-1]) if choice.op == "case" else choice.args


def _common_type(whole: Node, nodes: Sequence[Node], time: str | None) -> Type | None:
    types = {kind for node in nodes if not _is_text(node) and (kind := _type_of(node, time))}
    if any(map(_is_text, nodes)) and not types & {TIME, DATE}:
        types.add(TEXT)
    if types in ({TRUTH, NUMBER}, {DATE, TIME}):
        return NUMBER if NUMBER in types else TIME
    if len(types) > 1:
        raise ValueError(f"`{str(whole)[:200]}` mixes {' and '.join(sorted(types))}; cast one, or mend its quotes")
    return next(iter(types), None)
