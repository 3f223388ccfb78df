"""Definitions are pinned when they are first registered."""

import json

import pytest

from stream_dp.errors import DefinitionChangedError, SpecError
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.times import format_instant
from stream_dp.store.ledger.ledger import SupersededError
from stream_dp.store.ledger.registry import Registrar
from stream_dp.store.log.checkpoints import CheckpointStore
from stream_dp.store.log.envelope import Checkpoint, Seal
from stream_dp.store.log.log import Append
from stream_dp.store.log.opening import open_logs
from tests.support.ledgers import Term, everything
from tests.support.specs import make_spec

KEYED = {"by": ["k"], "keys": {"k": ["a", "b"]}}


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"budget": {"epsilon": 2}}, "budget.epsilon"),
        ({"budget": {"delta": 1e-5}}, "budget.delta"),
        ({"budget": {"period": "5d"}}, "budget.period"),
        ({"budget": {"start": "2024-01-02"}}, "budget.start"),
        ({"budget": {"renew": True}}, "budget.renew"),
        ({"budget": {"composition": "zcdp"}}, "budget.composition"),
        ({"budget": {"name": "fresh"}}, "budget.name"),
        ({"stream": {"user": "session"}}, "stream.user"),
        ({"stream": {"timezone": "Asia/Tokyo"}}, "stream.timezone"),
        ({"window": "2d"}, "metrics.m.window"),
        ({"max_events": 2}, "metrics.m.max_events"),
        ({"stats": ["users"]}, "metrics.m.stats"),
        ({"keys": {"k": ["b", "a"]}}, "metrics.m.keys"),
        ({"where": {"k": ["a"]}}, "metrics.m.where"),
    ],
)
def test_a_changed_definition_is_refused_by_name_and_writes_nothing(ledger, redis, change, field):
    Term(ledger, make_spec(**KEYED))
    before = everything(redis.client)
    with pytest.raises(DefinitionChangedError, match=f": {field}: "):
        Term(ledger, make_spec(**KEYED | change))
    assert everything(redis.client) == before


def test_share_and_grace_may_change_under_a_running_publisher(ledger):
    term = Term(ledger, make_spec())
    [changed] = Registrar(ledger, 0).register([make_spec(stream={"grace": "1h"}, share=0.5)])
    assert changed.secret == term.registration.secret
    assert term.release(0)["budget"]["fraction_left"] == 0.95


def test_a_removed_metric_cannot_come_back_as_something_else(ledger):
    Term(ledger, make_spec())
    Term(ledger, make_spec({"other": {}}))
    with pytest.raises(DefinitionChangedError, match=r"metrics\.m\.window"):
        Term(ledger, make_spec(window="2d"))


def test_a_start_that_is_left_out_is_pinned_at_the_first_registration(ledger):
    spec, first = make_spec(budget={"start": None}), 1_700_000_000 * 10**9
    Registrar(ledger, first).register([spec])
    assert Registrar(ledger, 2 * first).register([spec])[0].spec.budget.start == first


def test_streams_that_share_a_budget_must_agree_on_it(ledger):
    specs = [make_spec(stream={"name": n}, budget={"name": "b", "epsilon": e}) for n, e in (("x", 1), ("y", 2))]
    with pytest.raises(SpecError, match=r"budget\.epsilon"):
        Registrar(ledger, 0).register(specs)


@pytest.mark.parametrize("action", ["append", "seal", "checkpoint", "publish"])
def test_a_process_with_older_definitions_is_stopped_by_the_scripts(ledger, redis, action):
    old = Term(ledger, make_spec())
    [log] = open_logs(ledger, old.registration, [ledger.server], False).logs
    [new] = Registrar(ledger, 0).register([make_spec({"m": {}, "new": {}})])
    open_logs(ledger, new, [ledger.server], False)
    actions = {
        "append": lambda: log.append(Append({0: b"events"}, {}, {}), [], 3600, 1000),
        "seal": lambda: log.seal(old.epoch, Seal("m", 1), 0),
        "checkpoint": lambda: CheckpointStore(ledger, old.registration, 0, old.epoch).save(Checkpoint({}, {}, {})),
        "publish": lambda: old.release(0),
    }
    before = everything(redis.client)
    with pytest.raises(SupersededError):
        actions[action]()
    assert everything(redis.client) == before


@pytest.mark.parametrize("change", [{"quoting": "none"}, {"records": "batch"}, {"encoding": "cp1252"}])
def test_how_input_is_cut_is_pinned_and_can_be_amended(ledger, change):
    [first] = Registrar(ledger, 0).register([make_spec(stream={"encoding": "UTF8", "quoting": "double"})])
    assert Registrar(ledger, 0).register([make_spec()])[0].fingerprint == first.fingerprint
    with pytest.raises(DefinitionChangedError, match=rf"stream\.{next(iter(change))}: .*--amend"):
        Registrar(ledger, 0).register([make_spec(stream=change)])
    [amended] = Registrar(ledger, 0, amend=True).register([make_spec(stream=change)])
    assert (amended.secret, amended.fingerprint != first.fingerprint) == (first.secret, True)
    with pytest.raises(DefinitionChangedError):
        Registrar(ledger, 0).register([make_spec()])


def test_a_ledger_that_has_no_such_pin_adopts_the_next_one(ledger, redis):
    Registrar(ledger, 0).register([make_spec()])
    redis.client.hdel("stream-dp:stream:s", "reading")
    Registrar(ledger, 0).register([make_spec(stream={"quoting": "none"})])
    with pytest.raises(DefinitionChangedError, match=r"stream\.quoting"):
        Registrar(ledger, 0).register([make_spec()])


def test_days_begin_at_midnight_after_a_skipped_one_unless_the_budget_was_pinned_otherwise(ledger, redis):
    def second_day():
        spec = make_spec(stream={"timezone": "America/Santiago"}, budget={"start": "2024-09-08"})
        [registration] = Registrar(ledger, 0).register([spec])
        return format_instant(Schedule.of(registration.spec, "m").start(1))

    assert second_day() == "2024-09-09T03:00:00Z"
    pin = json.loads(redis.client.hget("stream-dp:budget:s", "pin"))
    del pin["keeps_midnight"]
    redis.client.hset("stream-dp:budget:s", "pin", json.dumps(pin))
    assert second_day() == "2024-09-09T04:00:00Z"
