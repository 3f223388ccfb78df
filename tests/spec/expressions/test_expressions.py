import subprocess
import sys

import pytest

from stream_dp.analysis.plan import make_plan
from stream_dp.errors import SpecError
from stream_dp.spec.pins import metric_pin, stream_pin
from tests.ingest.expressions.evaluating import spec_with
from tests.support.specs import make_spec, write_spec


def refusal(fields=None, **options):
    with pytest.raises(SpecError) as error:
        spec_with(fields or {}, **options)
    return str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        *("x - avg(x)", "count(*)", "sum(x) over ()", "lag(x) over (order by y)", "row_number() over ()", "max(x)"),
        *("(select 1)", "x in (select 1)", "exists (from t)", "x in (from t)", "x in y", "x = any(y)", "(values (1))"),
        *("read_text('a.txt')", "read_csv('a.csv')", "getenv('HOME')", "current_setting('a')", "a.lower()"),
        *("now()", "current_date", "current_timestamp", "today()", "localtime", "random()", "uuid()", "nextval('a')"),
        *("repeat(x, 1000000)", "x; drop table t", "x as y", "x y", "a.*", "*", "[1, 2]", "?", "$1", "x -> 'a'"),
        *("x collate nocase", "x like 'a' escape '!'", "coalesce(distinct x)", "lower(x) filter (where y)", "x ^ 2"),
    ],
)
def test_what_could_see_another_row_a_file_or_the_clock_is_refused_with_what_is_allowed(text):
    message = refusal({"f": text})
    assert message.startswith("spec: fields.f: ")
    assert "split_part" in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = 1 and lowr(b) = 'x'", "`lowr` (character 11) is not allowed; did you mean lower?"),
        ("a = 1 and and b", "(character 11)"),
        ("a = 'x", "quote"),
        (" ", "is empty"),
        ("lower(a) + 1 > 0", "`lower(a)` is text, where a number is needed"),
        ("length(a) = 'x'", "mixes a number and text"),
        ("lower(a)", "is text, where true or false is needed"),
        ("split_part(a, b, 1) = 'x'", "write it as split_part(text, 'separator', 1)"),
        ("substring(a, 0) = 'x'", "count from 1"),
        ("regexp_matches(a, '(?<=x)y')", "RE2"),
        (r"regexp_matches(a, '\C')", "split a character"),
        (r"regexp_replace(a, '\B', '-', 'g') = 'x'", "split a character"),
        ("regexp_extract(a, 'x', 1) = 'x'", "no such group"),
        ("time > 'today'", "is not a time"),
        ("id = 12345678901234567890", "put an id in 'quotes'"),
        ("a // 2 = 1", "floor"),
        ("a or " * 2001 + "a", "longer than 10,000 characters"),
        (f"a in ({'1,' * 2000}1)", "more than 2,000 terms"),
        ("(" * 500 + "a" + ")" * 500, "more than 30 deep"),
        ("not " * 40 + "a", "more than 30 deep"),
        ("a" + "+a" * 4000, "more than 30 deep"),
        (f"replace(a, 'x', '{'y' * 101}') = 'x'", "longer than 100 bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_in_its_place(text, words):
    message = refusal(where=text)
    assert message.startswith("spec: metrics.m.where: ")
    assert words in message


def test_the_limits_count_the_fields_that_an_expression_uses():
    doubling = {"f0": "a"} | {f"f{n}": f"f{n - 1} || f{n - 1}" for n in range(1, 25)}
    assert "fields.f10: has more than 2,000 terms" in refusal(doubling)


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({"a": "lower(b)", "b": "c"}, {}, "fields.a: uses b, which is derived further down"),
        ({"a": 1}, {}, "fields.a: must be a SQL expression"),
        ({"user": "'all'"}, {}, "stream.user: fields.user: reads no field"),
        ({"t": "a = 1"}, {"stream": {"time": "t"}}, "is true or false, where a time is needed"),
        ({"k": "cast(a as timestamp)"}, {"by": ["k"], "discover": True}, "metrics.m.by: fields.k"),
        ({"v": "a"}, {"value": "v", "dimensions": 2, "max_norm": 1}, "cannot give a vector"),
        ({"v": "a"}, {"each": "v"}, "cannot give a list"),
        ({}, {"other": "rest"}, "metrics.m.other"),
        ({}, {"each": "a", "value": "v", "dimensions": 2, "max_norm": 1}, "metrics.m.each"),
    ],
)
def test_a_field_must_suit_its_use(fields, options, words):
    assert words in refusal(fields, **options)


def test_an_expression_is_pinned_with_whatever_uses_it_and_only_by_its_meaning():
    def pins(**changes):
        fields = {"path": "split_part(url, '?', 1)", "page": "lower(path)", "who": "id", "spare": "1"} | changes
        metrics = {"pages": {"by": ["page"], "discover": True}, "home": {"where": "path = '/'"}, "all": {}}
        spec = spec_with(fields, metrics, {"user": "who"})
        return {"stream": stream_pin(spec)} | {name: metric_pin(spec, name) for name in metrics}

    def changed_by(**changes):
        return [name for name, pin in pins(**changes).items() if pin != pins()[name]]

    assert pins()["pages"]["fields"] == {"page": "lower(split_part(url, '?', 1))"}
    assert pins()["home"]["where"] == "split_part(url, '?', 1) = '/'"
    assert pins()["all"] == metric_pin(make_spec(), "m")
    assert changed_by(path="url") == ["pages", "home"]
    assert changed_by(who="lower(id)") == ["stream"]
    assert changed_by(spare="2", page="LOWER( (path) ) -- as before") == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": {"status": {"gte": 500}}}, 'Write where = "status >= 500"'),
        ({"where": {"a": {"os": {"$in": ["ios", 7]}}}}, "Write where = \"a.os in ('ios', 7)\""),
        ({"where": {"os": "*"}}, "os is not null"),
        ({"by": ["os"], "keys": {"os": ["ios", "*"]}}, "discover = true"),
        ({"where": "referrer = ''"}, "coalesce(referrer, '') = ''"),
        ({"where": "url ~ '^/org'"}, "regexp_matches"),
        ({"where": "items[0].sku = 'a'"}, "count from [1]"),
        ({"where": "version(v) >= 1.9"}, "mixes a number and a version"),
        ({"where": "time > signup + interval 1 fortnight"}, "in whole units of"),
        ({"stream": {"user": "user."}}, "a dot with no name beside it"),
    ],
)
def test_what_would_silently_match_nothing_is_an_error_that_gives_a_form_that_works(options, words):
    with pytest.raises(SpecError) as refusal:
        spec_with({}, **options)
    assert words in str(refusal.value)


def test_a_column_whose_name_ends_in_a_dot_can_be_named():
    assert [spec_with({}, stream={"user": name}).stream.user for name in ('"No."', "Cust. No.")] == ["No.", "Cust. No."]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stream": {"user": "either"}}, "one person two users"),
        ({"stream": {"user": "chosen"}}, "one person two users"),
    ],
)
def test_plan_warns_of_what_is_valid_and_hardly_meant(options, words):
    fields = {"either": "lower(coalesce(user_id, device_id))", "chosen": "case when a then b else c end"}
    [warning] = make_plan(spec_with(fields, **options)).warnings
    assert words in warning


def test_and_not_of_what_only_looks_so():
    fields = {"who": "coalesce(nullif(id, '0'), lower(id))", "k": "coalesce(a, b)"}
    spec = spec_with(fields, stream={"user": "who"}, where={"device": {"os": "ios"}}, by=["k"], discover=True)
    assert make_plan(spec).warnings == []


@pytest.mark.parametrize(("where", "loaded"), [({"a": 1}, "False False"), ("a like 'x%y'", "True False")])
def test_only_a_spec_with_an_expression_loads_the_parser(tmp_path, where, loaded):
    program = (
        "import sys, stream_dp; spec = stream_dp.load_spec(sys.argv[1]); arrow = 'pyarrow' in sys.modules\n"
        "import stream_dp.ingest.events as events; events.fields_of(spec); print('sqlglot' in sys.modules, arrow)"
    )
    command = [sys.executable, "-c", program, write_spec(tmp_path / "spec.toml", where=where)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == loaded
