"""Faults around the commit of a release that builds on earlier ones, on a real Redis."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from stream_dp.engine.cluster.shard import Shard
from stream_dp.errors import LeaseError, LedgerError, ShardsRecoveringError, UnavailableError
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.spending.factorisation import Factorisation
from stream_dp.store.ledger import journal
from stream_dp.store.ledger.group import Group
from stream_dp.store.ledger.registry import Registrar
from tests.privacy.carrying import dense_decoder
from tests.privacy.driving import STEP, batch_of, keyed_spec
from tests.support.ledgers import WHOLE, Term, charges, is_offer, lose_reply, stored_releases

JOURNAL = "stream-dp:stream:s:journal:m:0"
# User u sends one event in each window from u % 7 on, and counts in three of them under either mode.
EVENTS = [[(user, 0) for user in range(60) if user % 7 <= window] for window in range(10)]
COUNTS = [sum(window - 3 < user % 7 <= window for user in range(60)) for window in range(10)]
MODES = {
    "allowance": (1, {"max_windows": 3}),
    "cumulative": (1, {"cumulative": True, "max_events": 3}),
    "discovered": (None, {"cumulative": True, "max_events": 3}),
}


class HalfShard(Shard):
    def __init__(self, spec, index):
        super().__init__(layouts_of(spec), [index], 2)
        self._spec, self._index = spec, index

    def _open_windows(self, metric, window):
        tally = OpenWindows(self._layouts)
        tally.add_table(
            EventTable.of(
                "m", batch_of(self._spec, [e for e in EVENTS[window % 10] if e[0] % 2 == self._index], window)
            )
        )
        return [tally]


class Site:
    """It is also the sampler. Each draw differs from the last, so the releases tell which draws they rest on."""

    reach_ledger = True

    def __init__(self, ledger, spec):
        self.ledger, self.spec, self.draws, self.kept = ledger, spec, 0, {}
        self.restart()

    def draw(self, noise, scale, size):
        self.draws += 1
        return np.full(size, self.draws * STEP, np.int64)

    def restart(self):
        self.term, self.shards = Term(self.ledger, self.spec, self), [HalfShard(self.spec, index) for index in range(2)]

    def ask(self, method, *args):
        return [method(shard, *args) for shard in self.shards]

    def release(self, *windows):
        for window in windows:
            try:
                self.term.releaser.release([("m", window)], self)[0]
            finally:
                if len(stored_releases(self.ledger)) > len(self.kept):
                    self.kept[window] = self.draws

    def check(self, client):
        draws = [self.kept[window] for window in range(10)]
        expected = np.add(COUNTS, draws)
        if self.spec.metrics["m"].cumulative:
            expected = np.cumsum(COUNTS) + dense_decoder(Factorisation.for_windows(10)) @ draws
        found = [release["stats"]["count"]["value"][0] for release in stored_releases(self.ledger)]
        assert found == pytest.approx(expected, abs=0.01)
        assert [charge["loss"] for charge in charges(client)] == [WHOLE] + [0] * 9
        assert not client.exists(JOURNAL)


@pytest.fixture(params=MODES)
def site(request, ledger):
    keys, table = MODES[request.param]
    return Site(ledger, keyed_spec(keys, {"epsilon": 1e4, "renew": True}, **table))


def fail_before(monkeypatch, server, script, when):
    run, failed = server.script, []

    def failing(name, keys, args):
        if name == script and not failed and when(args):
            failed.append(name)
            raise UnavailableError("away")
        return run(name, keys, args)

    monkeypatch.setattr(server, "script", failing)


FAULTS = {
    "halfway through staging": lambda patch, server: lose_reply(
        patch, server, "journal", UnavailableError("away"), lambda args: "stage" in args
    ),
    "before the commit": lambda patch, server: fail_before(patch, server, "publish", is_offer),
    "a lost reply": lambda patch, server: lose_reply(patch, server, "publish", UnavailableError("away"), is_offer),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("restart", [False, True], ids=["same term", "new term"])
def test_a_fault_in_every_window_repeats_no_debit_forgets_none_and_redraws_nothing(site, redis, fault, restart):
    for window in range(10):
        # The last window stages nothing.
        if window < 9 or "staging" not in fault:
            with pytest.MonkeyPatch.context() as patch:
                FAULTS[fault](patch, site.ledger.server)
                with pytest.raises(UnavailableError):
                    site.release(window)
        if restart:
            site.restart()
        site.release(window)
    site.check(redis.client)


def test_a_shard_that_is_replaced_between_windows_or_while_loading_gets_its_debits_back(site, redis, monkeypatch):
    ask = site.ask

    def replacing(method, *args):
        answers = ask(method, *args)
        if method is Shard.load:
            site.shards[0] = HalfShard(site.spec, 0)
        return answers

    site.release(0, 1, 2)
    site.shards[1] = HalfShard(site.spec, 1)
    with pytest.raises(ShardsRecoveringError):
        site.release(3)
    site.release(3)
    site.restart()
    with monkeypatch.context() as patch, pytest.raises(ShardsRecoveringError):
        patch.setattr(site, "ask", replacing)
        site.release(4)
    site.release(*range(4, 10))
    site.check(redis.client)


def test_a_term_that_is_deposed_with_its_draft_staged_commits_nothing(site, redis, monkeypatch):
    site.release(0, 1, 2)
    publish = site.term.accountant.publish
    monkeypatch.setattr(site.term.accountant, "publish", lambda *args: site.restart() or publish(*args))
    with pytest.raises(LeaseError):
        site.release(3)
    site.release(*range(3, 10))
    site.check(redis.client)


LOSSES = {
    "all": lambda fields: fields,
    "the head": lambda fields: [b"head"],
    "a step": lambda fields: [b"step:1"],
    "a record": lambda fields: [min(field for field in fields if field.endswith(b":0") and field != b"step:0")],
    "another record": lambda fields: [max(field for field in fields if field.endswith(b":0") and field != b"step:0")],
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_journal_that_is_lost_in_whole_or_part_withholds_the_rest_of_the_period(site, redis, loss):
    site.release(0, 1, 2)
    redis.client.hdel(JOURNAL, *LOSSES[loss](redis.client.hkeys(JOURNAL)))
    site.restart()
    site.release(*range(3, 10))
    later = stored_releases(site.ledger)[3:]
    assert [(release["status"], "is lost" in release["reason"]) for release in later] == [("withheld", True)] * 7
    assert not redis.client.exists(JOURNAL)


def test_a_journal_that_went_back_a_step_withholds(site, redis):
    site.release(0, 1)
    earlier = redis.client.hget(JOURNAL, "head")
    site.release(2)
    redis.client.hset(JOURNAL, "head", earlier)
    site.release(3)
    assert stored_releases(site.ledger)[3]["status"] == "withheld"


def test_a_window_before_a_released_one_is_withheld_and_later_ones_go_on(site):
    site.release(0, 2, 1, 3)
    statuses = [release["status"] for release in stored_releases(site.ledger)]
    assert statuses == ["published", "published", "withheld", "published"]


@pytest.mark.parametrize("restart", [False, True], ids=["one term", "a term for each window"])
def test_the_journal_is_compacted_and_what_it_replaced_is_deleted(site, redis, monkeypatch, restart):
    monkeypatch.setattr(journal, "_LEAST_BYTES", 0)
    for window in range(9):
        site.release(window)
        if restart:
            site.restart()
    stored = journal.Journal(site.ledger, "s", "m", 0)
    records = [field for field in redis.client.hkeys(JOURNAL) if not field.startswith((b"head", b"step"))]
    # Each window added a record of debits for each of two shards, and one of any noise.
    assert 0 < len(records) < 9 * (1 + len(stored.head.first)) - 3
    assert min(json.loads(redis.client.hget(JOURNAL, "head"))["first"].values()) > 0
    site.restart()
    site.release(9)
    site.check(redis.client)


def journals(redis):
    return sorted(key.decode().split(":", 4)[-1] for key in redis.client.keys("*:journal:*"))


@pytest.mark.parametrize("restart", [False, True], ids=["same term", "new term"])
def test_a_later_periods_release_deletes_an_unfinished_periods_state_and_nobody_starts_afresh(site, redis, restart):
    site.release(0, 1)
    if restart:
        site.restart()
    site.release(20)
    assert journals(redis) == ["m:2"]
    site.release(2)
    assert stored_releases(site.ledger)[-1]["status"] == "withheld"


def test_an_earlier_period_can_be_filled_in_by_several_runs_without_touching_a_later_one(site, redis):
    for window in (10, 0, 1):
        site.release(window)
        site.restart()
    assert journals(redis) == ["m:0", "m:1"]
    assert {release["status"] for release in stored_releases(site.ledger)} == {"published"}


def test_debits_that_were_staged_and_never_committed_are_deleted_too(site, redis, monkeypatch):
    fail_before(monkeypatch, site.ledger.server, "publish", is_offer)
    with pytest.raises(UnavailableError):
        site.release(0)
    assert journals(redis) == ["m:0"]
    site.restart()
    site.release(10)
    assert journals(redis) == ["m:1"]


def test_removing_a_metric_deletes_its_state_and_bringing_it_back_gives_nobody_a_second_allowance(site, redis):
    site.release(0, 1)
    without = replace(site.spec, metrics={"other": site.spec.metrics["m"].model_copy(update={"share": 0.5})})
    Registrar(site.ledger, 0).preview([without])
    assert journals(redis) == ["m:0"]
    Registrar(site.ledger, 0).register([without])
    assert journals(redis) == []
    site.restart()
    site.release(2)
    assert stored_releases(site.ledger)[-1]["status"] == "withheld"


def test_a_prepaid_period_takes_no_free_release_that_bypasses_its_journal(site):
    site.release(0)
    price = (group := Group(site.term.accountant)).price("m", 1)
    release = Noiser(site.spec, "m", site).add_noise(Totals(np.zeros((1, 1), np.int64)), price.mechanism)
    group.add(price, release)
    with pytest.raises(LedgerError, match="costs nothing"):
        group.commit()


@pytest.mark.parametrize("reach_ledger", [True, False], ids=["shards store their own", "through the coordinator"])
@pytest.mark.parametrize("sizes", [(10,), (3, 7), (1, 4, 4, 1)], ids=str)
def test_windows_that_share_a_commit_give_the_releases_that_they_would_alone(site, redis, sizes, reach_ledger):
    site.reach_ledger = reach_ledger
    for first, size in zip(np.cumsum([0, *sizes]).tolist(), sizes, strict=False):
        assert len(site.term.releaser.release([("m", w) for w in range(first, first + size)], site)) == size
        site.restart()
    site.kept = dict(enumerate(range(site.draws - 9, site.draws + 1)))
    site.check(redis.client)


def test_nothing_about_a_user_reaches_the_coordinator(site):
    ask, answers = site.ask, []
    site.ask = lambda *args: answers.append((args[2:], found := ask(*args))) or found
    site.release(0, 1, 2)
    site.restart()
    site.release(3)
    # A record of users has them in an array of this name.
    assert not any(b"rows" in pickle.dumps(found) for _, found in answers)
    assert not any(b"rows" in pickle.dumps(getattr(arg, "args", ())) for args, _ in answers for arg in args)
    site.reach_ledger = False
    site.release(4)
    assert any(b"rows" in pickle.dumps(found) for _, found in answers)


def test_a_commit_that_arrives_after_it_was_given_up_does_not_point_to_deleted_records(site, redis, monkeypatch):
    site.release(0, 1)
    server, held = site.ledger.server, []
    run = server.script

    def slow(name, keys, args):
        if name == "publish" and is_offer(args) and not held:
            held.append((keys, args))
            raise UnavailableError("timed out")
        if name == "publish" and is_offer(args) and len(held) == 1:
            held.append(run("publish", *held[0])[0])
        return run(name, keys, args)

    monkeypatch.setattr(server, "script", slow)
    with pytest.raises(UnavailableError):
        site.release(2)
    site.release(2)
    assert held[1] == "stale"
    site.restart()
    site.release(*range(3, 10))
    site.check(redis.client)


def test_after_a_window_withheld_for_a_fault_an_allowance_goes_on_and_running_totals_do_not(site):
    site.release(0, 1)
    site.term.releaser.withhold("m", 2, "a fault", site)
    site.release(3)
    last = stored_releases(site.ledger)[-1]
    if site.spec.metrics["m"].cumulative:
        assert "lacks a window" in last["reason"]
    else:
        # Those who came in window 0 have a third window left, since window 2 took nothing from them.
        assert last["stats"]["count"]["value"][0] - site.draws == pytest.approx(COUNTS[3] + 9, abs=0.01)


def test_a_window_can_be_withheld_though_its_price_and_its_journal_cannot_be_worked_out(site, redis, monkeypatch):
    site.release(0)
    redis.client.hset(JOURNAL, "head", "not JSON")
    with monkeypatch.context() as patch:
        patch.setattr(type(site.term.accountant.spending["m"]), "mechanism", lambda *_: 1 / 0)
        site.term.releaser.withhold("m", 1, "a fault", site)
    site.release(2)
    assert [release["reason"][-7:] for release in stored_releases(site.ledger)[1:]] == ["a fault", " window"]
