import codecs

import pytest

from stream_dp import SpecError, load_spec, plan
from tests.support.specs import document, make_spec, write_spec

VALUE = {"value": "v", "range": [0, 1]}
KEYS = {"by": ["k"], "keys": {"k": ["a"]}}

FAULTS = [
    ({"stream": {"user": None}}, "stream.user: is missing; add user ="),
    ({"stream": {"usr": "u"}}, "stream.usr: unknown field; did you mean user?"),
    ({"stream": {"name": "a:b"}}, "stream.name: 'a:b' is not a usable name"),
    ({"stream": {"timezone": "Mars/Olympus"}}, "stream.timezone: 'Mars/Olympus' is not a time zone"),
    ({"stream": {"timezone": "../etc/passwd"}}, "stream.timezone:"),
    ({"stream": {"grace": 30}}, "stream.grace: 30 is not a length of time; write a number and a unit in quotes"),
    ({"stream": {"time_format": "dd/mm/yyyy"}}, "stream.time_format: 'dd/mm/yyyy' has no % code"),
    ({"budget": {"epsilon": 0}}, "budget.epsilon: must be above 0"),
    ({"budget": {"epsilon": "1"}}, "budget.epsilon: '1' is not a number"),
    ({"budget": {"epsilon": True}}, "budget.epsilon: True is not a number"),
    ({"budget": {"epsilon": float("nan")}}, "budget.epsilon: nan is out of reach"),
    ({"budget": {"epsilon": float("inf")}}, "budget.epsilon: inf is out of reach"),
    ({"budget": {"delta": 1}}, "budget.delta: must be 0, or from"),
    ({"budget": {"delta": None}}, "budget.delta: is missing"),
    ({"budget": {"delta": 0, "composition": "zcdp"}}, "budget.composition: zcdp needs delta above 0"),
    ({"budget": {"composition": "gausian"}}, "budget.composition: 'gausian' is not known; did you mean gaussian?"),
    ({"budget": {"threshold_delta": 1e-6}}, "budget.threshold_delta: must be below delta"),
    ({"budget": {"start": "yesterday"}}, "budget.start: 'yesterday' is not a time"),
    ({"budget": {"period": "0d"}}, "budget.period: must be longer than zero"),
    ({"budget": {"renew": "yes"}}, "budget.renew: must be true or false"),
    ({"window": "11d"}, "metrics.m.window: is longer than budget.period"),
    ({"window": "1 fortnight"}, "metrics.m.window: '1 fortnight' is not a length of time"),
    ({"stats": ["avg"]}, "metrics.m.stats: 'avg' is not a statistic"),
    ({"stats": ["p100"], **VALUE}, "metrics.m.stats: 'p100' is not a statistic; percentiles lie between"),
    ({"stats": []}, "metrics.m.stats: is empty"),
    ({"stats": ["sum"], "value": "v"}, "metrics.m.range: is missing; sum needs range"),
    ({"stats": ["mean"]}, "metrics.m.value: is missing"),
    ({"value": "v", "range": [180, -60]}, "metrics.m.range: low (180) must be below high (-60)"),
    ({"value": "v", "range": [0]}, "metrics.m.range: must be two numbers"),
    ({"by": ["k"]}, "metrics.m.keys: is missing"),
    ({"keys": {"k": ["a"]}}, "metrics.m.by: is missing"),
    ({"by": ["kind"], "keys": {"knd": ["a"]}}, "metrics.m.keys.knd: is not a field of `by`; did you mean kind?"),
    ({"by": ["k"], "keys": {"k": [5, "5.0"]}}, "metrics.m.keys.k: '5' is listed twice"),
    ({"by": ["k"], "keys": {"k": []}}, "metrics.m.keys.k: is empty"),
    ({**KEYS, "discover": True}, "metrics.m.discover: cannot stand beside keys"),
    ({"by": ["k"], "discover": True, "noise": "laplace"}, "metrics.m.discover: needs Gaussian noise"),
    ({"by": ["k"], "discover": True, "budget": {"threshold_delta": 0}}, "metrics.m.discover: needs budget.threshold"),
    ({"by": ["k"], "keys_file": "absent.csv"}, "metrics.m.keys_file: absent.csv: cannot be read"),
    ({"max_keys": 0}, "metrics.m.max_keys: must be a whole number from 1"),
    ({"max_events": 1.5}, "metrics.m.max_events: must be a whole number from 1"),
    ({"maxkeys": 2}, "metrics.m.maxkeys: unknown field; did you mean max_keys?"),
    ({"seed": 1}, "metrics.m.seed: unknown field"),
    ({"share": 1.5}, "metrics.m.share: must be between"),
    ({"epsilon": 0.1}, "metrics.m.delta: must be above 0 for a fixed cost"),
    ({"epsilon": 2, "delta": 1e-7}, "metrics.m.epsilon: one window costs more than the metric's share"),
    ({"noise": "gaussian", "budget": {"delta": 0}}, "metrics.m.noise: Gaussian noise needs a budget with delta"),
    ({"stats": ["sum"], "value": "v", "dimensions": 3}, "metrics.m.max_norm: is missing"),
    ({"stats": ["median"], "value": "v", "dimensions": 3, "max_norm": 1}, "metrics.m.stats: median is not defined"),
    ({"stats": ["histogram"], **VALUE, "buckets": [0, 2, 1]}, "metrics.m.buckets: must list"),
    (
        {"metrics": {"a": VALUE, "b": {"value": "v", "dimensions": 2, "max_norm": 1}}},
        "metrics.b.dimensions: differs from that of metrics.a",
    ),
    ({"where": ["a"]}, "metrics.m.where: must name a field and its values"),
    ({"metrics": {"a": {"share": 0.7}, "b": {"share": 0.4}}}, "metrics.a.share: the stated shares add up to 1.1"),
    ({"metrics": {"a": {"share": 1}, "b": {}}}, "metrics.b.share: the stated shares add up to 1"),
    ({"metrics": {"a b": {}}}, "metrics: 'a b' is not a usable name"),
]


@pytest.mark.parametrize(("fields", "message"), FAULTS, ids=[message[:45] for _, message in FAULTS])
def test_a_fault_names_the_field_and_the_remedy(fields, message):
    with pytest.raises(SpecError) as caught:
        plan(document(**fields))
    assert str(caught.value).startswith(f"spec: {message}")


def test_a_fault_in_a_file_names_the_file(tmp_path):
    path = write_spec(tmp_path / "spec.toml", max_keys=-1)
    with pytest.raises(SpecError, match=r"spec\.toml: metrics\.m\.max_keys"):
        load_spec(path)


@pytest.mark.parametrize(
    ("text", "message"), [("[stream\n", "not valid TOML.*line 1"), ("", r"add a \[stream\]"), ("[steam]", "stream\\?")]
)
def test_a_file_that_is_no_spec_says_why(tmp_path, text, message):
    (tmp_path / "spec.toml").write_text(text)
    with pytest.raises(SpecError, match=message):
        load_spec(tmp_path / "spec.toml")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_spec_that_is_not_in_utf8_is_refused(tmp_path, encoding):
    path = write_spec(tmp_path / "spec.toml", by=["k"], keys={"k": ["Zürich"]})
    path.write_bytes(path.read_text().encode(encoding))
    with pytest.raises(SpecError, match="is not UTF-8"):
        load_spec(path)


def test_a_spec_saved_on_windows_is_the_same_spec(tmp_path):
    path = write_spec(tmp_path / "spec.toml", by=["k"], keys={"k": ["Zürich"]})
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_spec(path).listed_keys("m") == ("Zürich",)


def test_the_defaults_are_the_documented_ones():
    spec = make_spec()
    assert (spec.budget.name, spec.budget.composition, spec.budget.threshold_delta) == ("s", "gaussian", 1e-7)
    assert (str(spec.stream.grace), str(spec.stream.max_ahead), spec.metrics["m"].max_keys) == ("1h", "5m", 1)


def test_a_budget_without_delta_is_basic_with_laplace_noise():
    spec = make_spec(budget={"delta": 0})
    assert (spec.budget.composition, spec.metrics["m"].noise) == ("basic", "laplace")


def test_several_key_fields_give_their_product_in_the_order_of_by():
    spec = make_spec(by=["device.os", "paid"], keys={"paid": [True, False], "device": {"os": ["ios", 14.0]}})
    assert spec.listed_keys("m") == ("ios\0true", "ios\0false", "14\0true", "14\0false")


def test_a_keys_file_lies_beside_the_spec_and_may_come_from_a_spreadsheet(tmp_path):
    (tmp_path / "keys.csv").write_bytes(codecs.BOM_UTF8 + b" City ;note;Country\r\nParis;;FR\r\n\r\nWindhoek;x;NA\r\n")
    spec = load_spec(write_spec(tmp_path / "spec.toml", by=["country", "city"], keys_file="keys.csv"))
    assert spec.listed_keys("m") == ("FR\0Paris", "NA\0Windhoek")


def test_a_start_without_an_offset_is_in_the_streams_zone():
    spec = make_spec(stream={"timezone": "America/New_York"}, budget={"start": "1970-01-02"})
    assert spec.budget.start == (24 + 5) * 3600 * 10**9
