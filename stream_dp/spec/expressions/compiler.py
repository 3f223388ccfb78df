"""Trees to the typed steps of a program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from stream_dp.spec.expressions import calls
from stream_dp.spec.expressions.functions import CHOICES, TRUTHS, Type
from stream_dp.spec.expressions.intervals import parse_interval
from stream_dp.spec.expressions.program import Program, Step, Use
from stream_dp.spec.expressions.tree import ARITHMETIC, COMPARISONS, FIELD, INTERVAL, LISTED, LITERAL, Node, literal
from stream_dp.spec.expressions.types import PICKS, Types, is_text, is_time_literal, picked
from stream_dp.spec.expressions.versions import sortable
from stream_dp.spec.text import canonical
from stream_dp.spec.times import parse_instant

TEXT, NUMBER, TRUTH, TIME, DATE, DURATION, VERSION = Type

_NEEDS: dict[Use, Type] = {"user": TEXT, "time": TIME, "key": TEXT, "value": NUMBER, "condition": TRUTH}
_ORDERS = ("<", "<=", ">", ">=")

# From one type to another: the operations that do it. A type stands for reading the value as a cell of that type.
# Those of the second table need a cast, or a use in the spec.
_IMPLIED: dict[tuple[Type, Type], tuple[str, ...]] = {
    (TRUTH, NUMBER): ("truth_to_number",),
    (TEXT, TIME): (TIME,),
    (NUMBER, TIME): (TIME,),
    (DATE, TIME): ("midnight",),
    (TIME, DATE): ("date",),
    (TEXT, DATE): (TIME, "date"),
}
_ON_REQUEST: dict[tuple[Type, Type], tuple[str, ...]] = {
    (TEXT, NUMBER): (NUMBER,),
    (TEXT, TRUTH): (TRUTH,),
    (NUMBER, TRUTH): (TRUTH,),
    (NUMBER, TEXT): (TEXT,),
    (TRUTH, TEXT): ("truth_to_text",),
    (DATE, TEXT): ("date_to_text",),
}
_ADVICE = {TIME: "use date(…), hour(…) or epoch(…)", DATE: "use day(…) or epoch(…)", DURATION: "use epoch(…)"}


class Compiler:
    """Work that two expressions share becomes one step. `time` is the input's field that is known to be a time.

    A user's expression sees each cell in its canonical form, so that two spellings of an id stay one user. With
    `format_2_ids` it is also worked out as storage format 2 did, since any change would give a stream's users a fresh
    allowance: in floats, with halves rounded to even, and with no text taken for a time.
    """

    def __init__(self, time: str | None, timezone: str, format_2_ids: bool = False) -> None:
        self._time, self._timezone, self._format_2_ids = time, timezone, format_2_ids
        self._types = Types(time)
        self._steps: dict[Step, int] = {}
        self._text_steps: set[int] = set()
        self._results: dict[tuple[Use, str], int] = {}
        self._is_user = False
        self._read_as: dict[object, Type] = {}

    def add(self, use: Use, name: str, tree: Node) -> None:
        """Raises ValueError if the types do not fit."""
        self._is_user, self._read_as = use == "user", {}
        # A first pass finds how the expression uses each field, which `is null` then follows.
        kept, self._steps, self._text_steps = (self._steps, self._text_steps), {}, set()
        self._emit(tree, _NEEDS[use], cast=use != "condition")
        self._steps, self._text_steps = kept
        self._results[use, name] = self._emit(tree, _NEEDS[use], cast=use != "condition")

    def check(self, tree: Node) -> None:
        """Raises ValueError if no use could make the types fit."""
        self._emit(tree, self._types.of(tree) or NUMBER)

    def program(self) -> Program:
        return Program(tuple(self._steps), dict(self._results), frozenset(self._text_steps))

    @property
    def _as_format_2(self) -> bool:
        return self._is_user and self._format_2_ids

    def _step(self, op: str, args: Iterable[int] = (), constants: Iterable[Any] = ()) -> int:
        return self._steps.setdefault(Step(op, tuple(args), tuple(constants)), len(self._steps))

    def _reading(self, kind: Type, field: object = None) -> str:
        """How a cell is read as this type. `ingest.expressions.evaluation` knows these names."""
        if kind is TIME and (self._as_format_2 or (field is not None and field == self._time)):
            return "STRICT TIME"
        if kind is TEXT and (self._is_user or field is None):
            return "CANONICAL" if field is None else "USER"
        return "FLOAT" if kind is NUMBER and self._as_format_2 else kind.name

    def _reading_of_made(self, kind: Type) -> str:
        """The same for a value that the expression has made. In format 2, the text 'true' was then no number."""
        return "PLAIN NUMBER" if kind is NUMBER and self._as_format_2 else self._reading(kind)

    def _cell(self, node: Node, kind: Type, lenient: bool = False, reading: str | None = None, *more: Any) -> int:
        self._read_as.setdefault(node.value, kind)
        return self._step("cell", (), (node.value, reading or self._reading(kind, node.value), lenient, *more))

    def _convert(self, step: int, reading: str, lenient: bool = False) -> int:
        return self._step("convert", [step], (reading, lenient, not self._as_format_2))

    def _emit(self, node: Node, want: Type, *, cast: bool = False, lenient: bool = False) -> int:
        """The step that gives `node` as `want`. If `lenient`, what cannot be read as that is null."""
        if want is DATE and (node.op == FIELD or is_text(node)):
            return self._step("date", [self._emit(node, TIME, lenient=lenient)])
        if want is VERSION and (node.op == FIELD or is_text(node)):
            if is_text(node) and not sortable(str(node.value)):
                raise ValueError(f"{node} is not a version; write one such as '1.10.2'")
            return self._step("version", [self._emit(node, TEXT)])
        if node.op == FIELD and want is not DURATION:
            return self._cell(node, want, lenient)
        if is_text(node) and want is TIME:
            return self._step("constant", (), (TIME.name, parse_instant(node.value, self._timezone)))
        if want is DURATION and self._types.is_open_difference(node):
            return self._step("add", [self._emit(arg, TIME) for arg in node.args], [-1])
        # As a key, the least of two fields is still a number.
        is_ordered_key = cast and want is TEXT and node.op in ("least", "greatest")
        have = self._types.of(node) or (NUMBER if is_ordered_key or node.op == FIELD else want)
        way = () if have is want else _IMPLIED.get((have, want)) or (_ON_REQUEST.get((have, want)) if cast else None)
        if way is None:
            advice = _ADVICE.get(have, "compare it, or cast it")
            raise ValueError(f"`{node}` is {have}, where {want} is needed; {advice}")
        if (have, want) == (NUMBER, TIME) and not self._as_format_2 and (step := self._corrected_time(node)):
            return step
        step = self._operation(node, have)
        if have is TEXT:
            self._text_steps.add(step)
        for op in way:
            step = (
                self._convert(step, self._reading_of_made(op), lenient)
                if isinstance(op, Type)
                else self._step(op, [step])
            )
        return step

    def _operation(self, node: Node, gives: Type) -> int:
        op, args = node.op, node.args
        if op == LITERAL:
            return self._step("constant", (), (gives.name, node.value))
        if op == INTERVAL:
            return self._step("constant", (), (gives.name, parse_interval(str(node.value)).length))
        if op in ("and", "or", "not"):
            return self._step(op, [self._emit(arg, TRUTH) for arg in args])
        if op in ARITHMETIC:
            return self._arithmetic(node)
        if op in (*COMPARISONS, "in", "is distinct from"):
            return self._comparison(node)
        if op == LISTED:
            return self._listed(*args)
        if op == "is null":
            return self._is_null(args[0])
        if op in ("concat", "||"):
            return self._step("concat", [self._emit(arg, TEXT, cast=True) for arg in args], [op == "concat"])
        if op in ("cast", "try_cast"):
            if node.value == "integer":
                return self._whole(args[0], op == "try_cast")
            if (
                gives is NUMBER
                and args[0].op in PICKS
                and self._types.of(args[0]) is not TEXT
                and not self._as_format_2
            ):
                return self._cast_each(args[0], op, str(node.value))
            if gives is NUMBER and args[0].op == FIELD:
                return self._step("cell", (), (args[0].value, "FLOAT", op == "try_cast"))
            step = self._emit(args[0], gives, cast=True, lenient=op == "try_cast")
            return self._step("to_float", [step]) if gives is NUMBER else step
        if op in ("case", *CHOICES):
            return self._choice(node, gives)
        subject, takes, (op, constants) = calls.resolve(node)
        if op == "epoch" and not self._as_format_2 and self._is_duration(subject):
            takes = DURATION
        if op == "substring" and self._as_format_2:
            op = "substring from the beginning"
        step = self._step(op, [self._emit(subject, takes)], constants)
        return self._step("to_float", [step]) if op == "round" and self._as_format_2 else step

    def _is_duration(self, node: Node) -> bool:
        return self._types.of(node) is DURATION or self._types.is_open_difference(node)

    def _whole(self, node: Node, lenient: bool) -> int:
        """A text or a literal has its halves rounded away from zero, and a float to the even number."""
        if self._as_format_2 and node.op == FIELD:
            return self._step("to_whole", [self._step("cell", (), (node.value, "FLOAT", lenient))])
        if not self._as_format_2:
            if node.op == FIELD:
                return self._step("cell", (), (node.value, "WHOLE", lenient))
            if node.op == LITERAL and isinstance(node.value, float):
                return self._step("round", [self._emit(node, NUMBER)])
            if self._types.of(node) is TEXT:
                return self._convert(self._emit(node, TEXT), "WHOLE", lenient)
            if node.op in PICKS:
                return self._cast_each(node, "try_cast" if lenient else "cast", "integer")
        return self._step("to_whole", [self._emit(node, NUMBER, cast=True, lenient=lenient)])

    def _cast_each(self, choice: Node, cast: str, to: str) -> int:
        def number(arg: Node) -> int:
            return self._emit(Node(cast, (arg,), to), NUMBER)

        if (choice.op, cast) != ("coalesce", "try_cast"):
            return self._choice(choice, NUMBER, number)
        # A cell that is there is the one chosen, also where it is no number.
        step = number(choice.args[-1])
        for arg in choice.args[-2::-1]:
            there = self._step("cell", (), (arg.value, "ANY", False)) if arg.op == FIELD else None
            is_null = self._is_null(arg) if there is None else self._step("is null", [there])
            step = self._step("case", [is_null, step, number(arg)])
        return step

    def _arithmetic(self, node: Node) -> int:
        gives, *kinds = self._types.of_sum(node) if node.op in ("+", "-") else (NUMBER, NUMBER, NUMBER)
        sides, sign = list(zip(node.args, kinds, strict=True)), 1 if node.op == "+" else -1
        if gives is NUMBER:
            step = self._step(node.op, [self._emit(*side) for side in sides])
            return self._step("to_float", [step]) if self._as_format_2 else step
        (base, base_kind), (added, added_kind) = sides if kinds[0] is gives or sign < 0 else sides[::-1]
        step = self._emit(base, base_kind)
        if added.op != INTERVAL or gives is DURATION:
            return self._step("add days" if gives is DATE else "add", [step, self._emit(added, added_kind)], [sign])
        months, days, nanoseconds = (sign * part for part in parse_interval(str(added.value)))
        shift = "shift date" if gives is DATE else "shift"
        parts = [(shift, (months, 0)), (shift, (0, days)), ("add", (nanoseconds,))]
        # As in DuckDB, going back undoes going forward: the smallest unit is then first.
        for op, amount in parts[:: -1 if min(months, days, nanoseconds) < 0 else 1]:
            if op == "add" and nanoseconds:
                step = self._step(op, [step, self._step("constant", (), (DURATION.name, nanoseconds))], [1])
            elif any(amount):
                step = self._step(op, [step], amount)
        return step

    def _numbers_and_times(self, fields: Iterable[Node]) -> tuple[list[int], list[int]]:
        """For fields that may be all numbers or all times. In each row, one of the two readings is null."""
        names = tuple(node.value for node in fields)
        numbers = [self._step("cell", (), (name, "NUMBER", True)) for name in names]
        return numbers, [self._step("time cell", (), (name, names)) for name in names]

    def _corrected_time(self, node: Node) -> int | None:
        """A time plus differences of times, such as `received - (sent - created)`. None for any other sum."""
        terms = list(_terms(node, 1))
        added, taken = ([term for term, own in terms if own == sign] for sign in (1, -1))
        if any(term.op != FIELD for term, _ in terms) or len(added) != len(taken) + 1:
            return None
        order = [added[0], *(term for pair in zip(added[1:], taken, strict=True) for term in pair)]
        (number, *numbers), (time, *times) = self._numbers_and_times(order)
        for at in range(0, len(times), 2):
            number = self._step("+", [number, self._step("-", numbers[at : at + 2])])
            time = self._step("add", [time, self._step("add", times[at : at + 2], [-1])], [1])
        return self._first_of(self._convert(number, TIME.name), time)

    def _first_of(self, step: int, otherwise: int) -> int:
        return self._step("case", [self._step("is null", [step]), otherwise, step])

    def _is_null(self, node: Node) -> int:
        known = self._types.of(node) or self._read_as.get(node.value)
        if known is None and node.op == FIELD and not self._is_user:
            return self._step("is null", [self._step("cell", (), (node.value, "ANY", False))])
        return self._step("is null", [self._emit(node, known or TEXT)])

    def _listed(self, subject: Node, *keys: Node) -> int:
        if subject.op == FIELD:
            step = self._cell(subject, TEXT, False, "KEY")
        else:
            step = self._convert(self._emit(subject, TEXT, cast=True), "KEY")
        return self._step("one_of", [step], [tuple(key.value for key in keys)])

    def _comparison(self, node: Node) -> int:
        is_order, args = node.op in _ORDERS, node.args
        kind = self._types.common(node, args)
        if kind is None and is_order and not self._as_format_2 and all(arg.op == FIELD for arg in args):
            return self._first_of(*(self._step(node.op, cells) for cells in self._numbers_and_times(args)))
        kind = kind or (NUMBER if is_order else TEXT)
        if (kind is DATE and any(arg.op == FIELD for arg in args)) or (kind is TEXT and self._compares_times(node)):
            kind = TIME
        if kind is TEXT and not is_order and all(leaf.op in (FIELD, LITERAL) for leaf in self._picked(args)):
            if self._is_user:
                args = tuple(literal(canonical(str(arg.value))) if is_text(arg) else arg for arg in args)
            subject, *others = (self._compared(arg, args) for arg in args)
        else:
            subject, *others = (self._emit(arg, kind) for arg in args)
        if kind is TEXT and node.op in ("=", "!=", "in") and all(map(is_text, args[1:])):
            found = self._step("one_of", [subject], [tuple(arg.value for arg in args[1:])])
            return self._step("not", [found]) if node.op == "!=" else found
        tests = [self._step("=" if node.op == "in" else node.op, [subject, other]) for other in others]
        return self._step("or", tests) if node.op == "in" else tests[0]

    def _compares_times(self, node: Node) -> bool:
        """Whether fields are compared with quoted times. A date alone may be a label, so `=` takes it for text."""
        sides = self._picked(node.args)
        literals = [arg for arg in sides if self._types.of(arg)]
        are_times = all(is_time_literal(arg, with_clock=node.op not in _ORDERS) for arg in literals)
        return are_times and 0 < len(literals) < len(sides) and not self._as_format_2

    def _picked(self, nodes: Sequence[Node]) -> Sequence[Node]:
        return nodes if self._is_user else picked(nodes)

    def _compared(self, node: Node, among: Sequence[Node]) -> int:
        if node.op in PICKS and not self._is_user:
            return self._choice(node, TEXT, lambda arg: self._compared(arg, among))
        if node.op != FIELD or self._is_user:
            return self._emit(node, TEXT)
        # Only a literal that a typed cell could equal has a bearing on how the cell is read.
        texts = (str(each.value) for each in among if is_text(each))
        typed = tuple(text for text in texts if text[:1] in "+-.0123456789" or text.lower() in TRUTHS)
        return self._cell(node, TEXT, False, "COMPARED", typed)

    def _choice(self, node: Node, gives: Type, outcome: Callable[[Node], int] | None = None) -> int:
        outcome = outcome or (lambda arg: self._emit(arg, gives))
        if node.op == "case":
            conditions = range(0, len(node.args) - 1, 2)
            steps = [self._emit(arg, TRUTH) if at in conditions else outcome(arg) for at, arg in enumerate(node.args)]
            return self._step("case", steps)
        chosen, *others = map(outcome, node.args)
        if node.op == "coalesce":
            return reduce(self._first_of, others, chosen)
        if node.op == "nullif":
            if len(others) != 1:
                raise ValueError(f"`{node}`: write it as nullif(value, 'unknown')")
            equal = self._comparison(Node("=", node.args))
            return self._step("case", [equal, self._emit(literal(None), gives), chosen])
        for other in others:
            is_better = self._step("<" if node.op == "least" else ">", [other, chosen])
            chosen = self._step("case", [self._step("or", [self._step("is null", [chosen]), is_better]), other, chosen])
        return chosen


def _terms(node: Node, sign: int) -> Iterator[tuple[Node, int]]:
    """The terms of a sum, each with its sign."""
    if node.op in ("+", "-"):
        yield from _terms(node.args[0], sign)
        yield from _terms(node.args[1], sign if node.op == "+" else -sign)
    else:
        yield node, sign
