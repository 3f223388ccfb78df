"""Random expressions of each type, and rows whose cells are easy to misread."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa

WORDS = ["a", "ab", "Ab", "a b", "b/a?x=1", "/p/12/q", "é", "Éa_É", "aaa", "x%y", "a\\b", "日本a", "12", "a\nb", "it's"]
WORDS += ["", " ", " a ", "17.0", "17", "1.10", "NULL", "NA", "\\N", "TRUE", "e\u0301", "1.5E+18"]
LONG = [1234567890123456781, 1234567890123456780, -(2**62) + 1, 2**53 + 1, 7, -3]
PATTERNS = ["a", "^a", "a$", "(a+)(b?)", "[0-9]+", r"(\w)/(\w)", r"\ba", "a|b", "a*", "(x)?", ".", "(?i)É", "a.b", ""]
FORMS = {
    "N": [
        *("({N} + {N})", "({N} - {N})", "({N} * {N})", "({N} / nullif({N}, 0))", "({N} % nullif({N}, 0))", "(- {N})"),
        *("abs({N})", "floor({N})", "ceil({N})", "round({N})", "round({N}, 1)", "round({N}, -1)"),
        *(
            "cast(length({S}) as double)",
            "cast({B} and true as double)",
            "cast(b as double)",
            "cast(cast({N} as bigint) as double)",
        ),
        *(f"cast({part}({{T}}) as double)" for part in ("hour", "minute", "weekday", "isodow", "day", "month", "year")),
        *("cast(date({T}) - date({T}) as double)", "floor(epoch({T}))"),
        *("cast({I} % 10 as double)", "cast(({I} - i) % 1000 as double)", "cast(cast(h as integer) as double)"),
        *("cast(cast(h || '' as integer) as double)",),
        *("coalesce({N}, {N})", "nullif({N}, {N})", "least({N}, {N})", "greatest({N}, {N}, {N})"),
        *("case when {B} then {N} end", "case {S} when {s} then {N} when {s} then {N} else {N} end"),
    ],
    "S": [
        *("lower({S})", "upper({S})", "trim({S})", "trim({S}, 'a/')", "({S} || {S})", "concat({S}, ' ', {S})"),
        *(
            "substring({S}, {i})",
            "substring({S}, {i}, 2)",
            "substring({S}, -5, 3)",
            "cast({I} as varchar)",
            "(n || '')",
            "replace({S}, {s}, {s})",
            "split_part({S}, {c}, {i})",
        ),
        *("regexp_extract({S}, {p})", "regexp_extract({S}, '(a+)(b?)', 2)", "regexp_extract({S}, '(A)', 1, 'i')"),
        *("regexp_replace({S}, {p}, '<\\0>')", "regexp_replace({S}, {p}, '', 'g')"),
        *("regexp_replace({S}, {p}, '-\\\\', 'gi')", "regexp_replace({S}, '(a)(.)', '\\2\\1')"),
        *("coalesce({S}, {S}, {S})", "nullif({S}, {s})", "least({S}, {s})", "case when {B} then {S} else {S} end"),
        *("cast(date({T}) - cast(weekday({T}) as integer) as varchar)", "cast(date(date({T}) + {d}) as varchar)"),
        *("cast(date({T}) as varchar)", "cast({B} as varchar)"),
        *(f"cast(date(date_trunc('{unit}', {{T}})) as varchar)" for unit in ("week", "month", "quarter", "year")),
    ],
    "B": [
        *(f"({{N}} + 0 {sign} {{N}})" for sign in ("=", "<>", "<", "<=", ">", ">=", "is distinct from")),
        *("({S} = {S})", "({S} != {s})", "({S} < {s})", "({S} is not distinct from {S})"),
        *("({B} and {B})", "({B} or {B} or {B})", "(not {B})", "({B} is true)", "({B} is not false)"),
        *("({S} in ({s}, {s}))", "({S} not in ({s}, null))", "({N} in (1, {N}))", "({N} not between 0 and {N})"),
        *("({S} like {l})", "({S} not like {l})", "({S} ilike {l})", "({S} is null)", "({N} is not null)"),
        *("starts_with({S}, {c})", "ends_with({S}, {c})", "contains({S}, {c})", "regexp_matches({S}, {p})"),
        *("(t >= timestamptz '2024-03-31 01:30:00')", "(date({T}) = date '2024-03-31')", "coalesce({B}, {B})"),
        *("({I} < {I})", "({I} + 0 = {I})", "(i = '1234567890123456781')", "(n = '3')", "(b = 1)", "(b = 'TRUE')"),
        *(
            "(s = '17.0')",
            "(cast(s as varchar) >= '17.0')",
            "(s != '')",
            "(t >= '2024-03-31 01:30:00')",
            "(t < '2024-03-31')",
            "(t < v)",
        ),
    ],
    "I": ["({I} + 1)", "({I} - 3)", "abs({I})", "coalesce({I}, {I})", "least({I} + 0, {I})", "({I} % 1000 * 3)"],
    "T": [
        "({T} + {d})",
        "({T} - {d})",
        "coalesce({T}, {T})",
        "greatest({T}, {T})",
        "case when {B} then {T} else {T} end",
    ],
}
LEAVES = {
    "N": ["n", "m", "deep.n", "0e0", "1e0", "25e-1", "-3e0"],
    "S": ["s", "r", "deep.s", "'a'", "'Ab'"],
    "B": ["b", "(n > 1)", "true"],
    "T": ["t", "v"],
    "I": ["i", "j", "cast(w as bigint)"],
    "d": ["interval 1 day", "interval '2 hours'", "interval '1 month'", "interval '1 week 30 minutes'"],
    "s": ["'a'", "'ab'", "'é'", "'it''s'"],
    "c": ["'a'", "'/'", "'?'", "'aa'", "'É'"],
    "i": ["1", "2", "3", "-1", "-2"],
    "l": ["'a%'", "'%a'", "'%b%'", "'a_'", "'_'", "'%'", "'a\\b'", "'a%b'", "'é%'", "'ab'", "'%.%'"],
    "p": [f"'{pattern}'" for pattern in PATTERNS],
}


def expression(rng, kind, depth):
    class Parts(dict):
        def __missing__(self, part):
            return expression(rng, part, depth - 1 - rng.randrange(2))

    return rng.choice(FORMS[kind]).format_map(Parts()) if depth > 0 and kind in FORMS else rng.choice(LEAVES[kind])


def awkward_table(rng, rows):
    """Half of the times are near a change of the clocks in Europe."""

    def column(make):
        return [None if rng.random() < 0.15 else make() for _ in range(rows)]

    def number():
        return rng.choice([0.0, 1.0, 2.5, -2.5, 3.0, 0.25, 15.0, rng.uniform(-50, 50)])

    def word():
        return rng.choice(WORDS)

    def time():
        reach = rng.choice([10**4, 10**8])
        return datetime(2024, 3, 31, 1, tzinfo=UTC) + timedelta(seconds=rng.randint(-reach, reach))

    return pa.table(
        {
            "user": ["u"] * rows,
            **{name: column(number) for name in "nm"},
            **{name: column(word) for name in "sr"},
            **{name: column(time) for name in "tv"},
            **{name: column(lambda: rng.choice(LONG)) for name in "ij"},
            "w": column(lambda: str(rng.choice(LONG))),
            "h": column(lambda: rng.choice(["4.5", "-4.5", "5.5", "2.4", "7"])),
            "b": column(lambda: rng.random() < 0.5),
            "deep": [{"n": n, "s": s} for n, s in zip(column(number), column(word), strict=True)],
        }
    )
