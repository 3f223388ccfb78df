"""Nothing is visible before it is paid for, and a window is drawn once."""

import json
import multiprocessing
import random
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from stream_dp.errors import LeaseError, LedgerError, UnavailableError
from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.noise.noiser import Noiser, NoisyRelease
from stream_dp.store.ledger.accountant import Offer
from stream_dp.store.ledger.group import Group
from stream_dp.store.ledger.registry import Registrar
from tests.support import racers
from tests.support.ledgers import (
    WHOLE,
    CountingNoise,
    NoEvents,
    Term,
    charges,
    everything,
    is_offer,
    lose_reply,
    spent,
    stored_releases,
)
from tests.support.specs import document, make_spec


def offer(accountant, metric, window, *cost):
    """Hand the script a published release with a made-up cost."""
    made_up = Offer(metric, window, Cost(*cost), *[b'{"status":"published"}'] * 2)
    return accountant.publish(*Group(accountant)._position, [made_up])


def test_a_release_and_its_charge_are_stored_together(ledger, redis):
    release = Term(ledger, make_spec()).release(3)
    assert stored_releases(ledger) == [release]
    assert (release["sequence"], release["start"], release["end"]) == (
        1,
        "2024-01-04T00:00:00Z",
        "2024-01-05T00:00:00Z",
    )
    assert [charge["loss"] for charge in charges(redis.client)] == [spent(redis.client)] == [WHOLE // 10]


def test_a_second_call_returns_what_is_stored_and_draws_no_noise(ledger, redis):
    first = Term(ledger, make_spec()).outcome(0)
    noise = CountingNoise(50)
    second = Term(ledger, make_spec(), noise).outcome(0)
    assert (second.document, first.fresh, second.fresh, noise.next) == (first.document, True, False, 50)
    assert spent(redis.client) == WHOLE // 10


def test_the_script_itself_drops_a_second_release_for_a_window(ledger, redis):
    term = Term(ledger, make_spec())
    first, before = term.outcome(0), everything(redis.client)
    assert not offer(term.accountant, "m", 0, 1)
    assert term.outcome(0).document == first.document
    assert everything(redis.client) == before


def test_a_publication_whose_reply_is_lost_is_charged_once(ledger, redis, monkeypatch):
    term = Term(ledger, make_spec())
    lose_reply(monkeypatch, ledger.server, "publish", UnavailableError("lost"), when=is_offer)
    with pytest.raises(UnavailableError):
        term.release(0)
    assert term.release(0)["stats"]["count"]["value"] == [1]
    assert len(charges(redis.client)) == 1


@pytest.mark.parametrize(
    "cost",
    [(WHOLE + 1,), (0, WHOLE + 1), (1, 0, WHOLE + 1), (2**63,), (10**400,), (-1,), (1, 0.5), (1, float("nan"))],
    ids=["loss", "delta", "threshold", "past int64", "past float", "negative", "fraction", "nan"],
)
def test_the_script_refuses_a_cost_that_does_not_fit_and_writes_nothing(ledger, redis, cost):
    term = Term(ledger, make_spec())
    before = everything(redis.client)
    with pytest.raises(LedgerError, match="overspend"):
        offer(term.accountant, "m", 0, *cost)
    assert everything(redis.client) == before


def test_the_script_lets_a_metric_spend_its_share_to_the_unit(ledger):
    accountant = Term(ledger, make_spec({"m": {"share": 0.25}, "other": {}})).accountant
    assert offer(accountant, "m", 0, WHOLE // 4)
    with pytest.raises(LedgerError, match="overspend"):
        offer(accountant, "m", 1, 1)


def test_the_whole_budget_binds_even_if_reservations_exceed_it(ledger, redis):
    accountant = Term(ledger, make_spec({"m": {}, "other": {}})).accountant
    redis.client.hset("stream-dp:budget:s", mapping={"reserved:s/m": WHOLE, "reserved:s/other": WHOLE})
    offer(accountant, "m", 0, WHOLE)
    with pytest.raises(LedgerError, match="overspend"):
        offer(accountant, "other", 0, 1)


@pytest.mark.parametrize("metric", [{}, {"max_windows": 2}, {"cumulative": True}], ids=str)
def test_the_script_refuses_a_free_release_in_a_period_that_is_not_prepaid(ledger, redis, metric):
    term = Term(ledger, make_spec(**metric))
    if not metric:
        term.release(0)
    before = everything(redis.client)
    with pytest.raises(LedgerError, match="costs nothing"):
        offer(term.accountant, "m", 1, 0)
    assert everything(redis.client) == before


def test_only_the_noise_step_makes_a_release_and_only_at_the_windows_price(ledger, redis):
    term = Term(ledger, make_spec())
    group = Group(term.accountant)
    price, noiser = group.price("m", 0), Noiser(term.registration.spec, "m", CountingNoise())
    [totals] = NoEvents().totals("m", 0)
    real, before = noiser.add_noise(totals, price.mechanism), everything(redis.client)
    with pytest.raises(TypeError, match="only Noiser"):
        NoisyRelease(**vars(real), maker=object())
    with pytest.raises((TypeError, ValueError), match="maker"):
        replace(real, noisy=None)
    for forged in (SimpleNamespace(**vars(real)), noiser.add_noise(totals, replace(price.mechanism, paid=True))):
        with pytest.raises(LedgerError, match="was not drawn"):
            group.add(price, forged)
    assert everything(redis.client) == before
    group.add(price, real)
    assert group.commit()[0].fresh


def test_a_stale_epoch_publishes_nothing(ledger, redis):
    old, new = Term(ledger, make_spec()), Term(ledger, make_spec())
    before = everything(redis.client)
    with pytest.raises(LeaseError):
        offer(old.accountant, "m", 0, 1)
    assert everything(redis.client) == before
    assert new.outcome(0).fresh


@pytest.mark.parametrize("window", [-1, 10])
def test_no_window_outside_the_period_is_published(ledger, window):
    with pytest.raises(LedgerError, match="outside the budget's period"):
        Term(ledger, make_spec()).outcome(window)


def test_a_group_that_reaches_past_the_period_is_refused_whole(ledger, redis):
    term = Term(ledger, make_spec())
    with pytest.raises(LedgerError, match="outside the budget's period"):
        term.releaser.release([("m", 9), ("m", 10)], NoEvents())
    assert spent(redis.client) == 0


def test_noise_drawn_for_a_price_that_has_since_changed_is_dropped(ledger, redis):
    class Interrupted(CountingNoise):
        def draw(self, noise, scale, size):
            Registrar(ledger, 0).register([make_spec(share=0.5)])
            return super().draw(noise, scale, size)

    release = Term(ledger, make_spec(), Interrupted()).release(0)
    assert release["stats"]["count"]["value"] == [2]
    assert spent(redis.client) == WHOLE // 20


@pytest.mark.parametrize(("revision", "sequence"), [("1", 1), ("2", 0), ("2", 2)])
def test_a_release_that_would_misstate_the_spend_or_its_number_is_not_written(ledger, redis, revision, sequence):
    """Registering and one charge have brought the budget to revision 2."""
    term = Term(ledger, make_spec())
    term.release(0)
    before = everything(redis.client)
    assert not term.accountant.publish(revision, sequence, [Offer("m", 1, Cost(1), b"{}", b"{}")])
    assert everything(redis.client) == before
    assert term.accountant.publish("2", 1, [Offer("m", 1, Cost(1), b"{}", b"{}")])


@pytest.mark.parametrize(("windows", "fault"), [((0, 1, 2), "overspend"), ((0, 0), "two releases")])
def test_a_list_is_judged_as_a_whole_and_none_of_it_is_written_if_any_is_refused(ledger, redis, windows, fault):
    accountant, before = Term(ledger, make_spec()).accountant, everything(redis.client)
    with pytest.raises(LedgerError, match=fault):
        accountant.publish("1", 0, [Offer("m", window, Cost(WHOLE // 2), b"{}", b"{}") for window in windows])
    assert everything(redis.client) == before


def test_stored_ids_are_sequence_numbers_and_not_times(ledger, redis):
    Term(ledger, make_spec()).statuses(range(3))
    assert [entry for entry, _ in redis.client.xrange("stream-dp:stream:s:releases")] == [b"1-0", b"2-0", b"3-0"]


@pytest.mark.long
def test_racing_processes_never_overspend_and_never_publish_a_window_twice(ledger, redis):
    """Two streams share a budget that pays for 20 of each one's 60 windows. Three processes race for each."""
    budget = {"name": "b", "epsilon": 4, "delta": 0, "period": "60d"}
    tables = [document(stream={"name": name}, budget=budget, epsilon=0.1, share=0.5) for name in ("x", "y")]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(6, context, racers.join, [context.Barrier(6)]) as pool:
        orders = [random.Random(racer).sample(range(60), 60) for racer in range(6)]
        results = list(pool.map(racers.race, [redis.url] * 6, tables * 3, range(6), orders))

    seen = defaultdict(set)
    for text, _ in (outcome for result in results for outcome in result):
        release = json.loads(text)
        seen[release["stream"], release["start"]].add(text)
    assert [len(texts) for texts in seen.values()] == [1] * 120
    assert sum(fresh for result in results for _, fresh in result) == 120
    for name in ("x", "y"):
        stored = stored_releases(ledger, name)
        assert [release["sequence"] for release in stored] == list(range(1, 61))
        assert [release["status"] for release in stored] == ["published"] * 20 + ["withheld"] * 40
    assert sum(charge["loss"] for charge in charges(redis.client, "b")) == spent(redis.client, "b") == WHOLE
