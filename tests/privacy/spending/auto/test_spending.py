"""With automatic bounds no user's loss passes what was charged. It is summed in exact fractions."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from stream_dp.privacy.spending.auto.debits import AutoDebits
from stream_dp.privacy.spending.auto.steering.advisor import Advisor
from stream_dp.privacy.spending.auto.terms import Terms, Yardstick, blocks_of
from stream_dp.reports.verification import verify_budget
from stream_dp.store.ledger.charges import charges_after
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.privacy.carrying import ADVERSARIES, window_state
from tests.privacy.driving import keyed_spec, rows
from tests.support.specs import NoNoise, make_spec
from tests.support.steered import Steered

NUMBER = {"value": "x", "range": [-1, 1]}
METRICS = {
    "count": (40, {}),
    "sum in a range far too wide": (40, {"stats": ["sum"], "value": "x", "range": [-1e9, 1e12]}),
    "every part, with a total": (40, {"stats": ["users", "variance", "median"], "totals": [[]], **NUMBER}),
    "discovered": (None, {"stats": ["mean", "histogram"], "buckets": 3, "totals": [[]], **NUMBER}),
    "per user": (40, {"stats": ["mean"], "per_user": "sum", **NUMBER}),
    "vector": (40, {"stats": ["mean"], "value": "x", "dimensions": 1, "max_norm": 20}),
}
WINDOWS = 8


def whole_budget(delta):
    """The μ² of ε = 1, from the Gaussian mechanism's curve."""
    mu = brentq(lambda mu: norm.cdf(mu / 2 - 1 / mu) - np.e * norm.cdf(-mu / 2 - 1 / mu) - delta, 0.01, 10, xtol=1e-15)
    return Fraction(mu) ** 2


def spec_of(name, budget=None, **more):
    keys, table = METRICS[name]
    return keyed_spec(keys, {"period": f"{WINDOWS}d", **(budget or {})}, bounds="auto", **table, **more)


def lone(adversary):
    return lambda window: [(7, *event) for event in ADVERSARIES[adversary](window % WINDOWS, WINDOWS)]


@pytest.fixture
def hostile(monkeypatch):
    """The advisor borrows, looks and tries again at whim, with any centre and any noise over 12 orders of magnitude."""
    random = np.random.default_rng(0)

    def part_of_savings(purse):
        purse.take(int(random.choice([-1e11, 0, 0, 1, 1e10, 1e13])))
        return int(purse.saved * random.choice([0.01, 0.3, 0.9]))

    def bound_users(advisor):
        looks, purse = advisor._looks, advisor._funds._purse
        yardstick = replace(advisor._yardstick, centre=random.uniform(-1, 1))
        for _ in range(random.integers(1, 4)):
            if random.random() < 0.4 and (units := part_of_savings(purse) // 4):
                looks.profile(yardstick, random.random() < 0.5, units)
            stddevs, for_check = 10 ** random.uniform(-10, 2, len(advisor._blocks)), part_of_savings(purse) // 4
            looks.bound(yardstick, stddevs.tolist(), part_of_savings(purse) * 3 // 4, int(random.integers(1, 5)))
            if for_check:
                looks.check(for_check)

    def review(advisor, levels):
        if units := part_of_savings(advisor._funds._purse):
            advisor._looks.check(units, counts_only=random.random() < 0.5)
        return None, {}

    monkeypatch.setattr(Advisor, "bound_users", bound_users)
    monkeypatch.setattr(Advisor, "review", review)


def losses(site, windows, before=lambda window: None):
    """Checks after each release. Returns the part of the charges that the user lost, in the last period."""
    budget, lost, part = site.spec.budget, {}, 0
    for window in windows:
        before(window)
        period = window // WINDOWS
        lost[period] = lost.get(period, 0) + site.release_with_loss(window)[1]
        units = sum(
            each.loss for each in charges_after(site.ledger, "s") if (each.period, each.metric) == (period, "m")
        )
        charged = whole_budget(budget.delta - budget.threshold_delta) * units / 10**12
        assert lost[period] <= charged
        part = lost[period] / (charged or 1)
    assert verify_budget(site.ledger, "s")["problems"] == []
    return part


@pytest.mark.parametrize("name", METRICS)
def test_no_user_loses_more_than_was_charged_under_any_noise(name, hostile):
    for adversary in list(ADVERSARIES)[list(METRICS).index(name) % 2 :: 2]:
        site = Steered(Ledger(Server(None)), spec_of(name), lone(adversary))
        losses(site, range(WINDOWS - 1), lambda window, site=site: window % 3 or site.restart())


@pytest.mark.parametrize("steering", ["real", "hostile"])
@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_of_windows_each_is_paid_for_within_the_share(seed, steering, request):
    if steering == "hostile":
        request.getfixturevalue("hostile")
    name, adversary = list(METRICS)[seed], ["one key in every window", "spread evenly"][seed % 2]
    site = Steered(Ledger(Server(None)), spec_of(name, {"renew": True}, share=0.3), lone(adversary))
    order = np.random.default_rng(seed).permutation(2 * WINDOWS).tolist()
    losses(site, order, lambda window: window % 3 or site.restart())
    charges = list(charges_after(site.ledger, "s"))
    assert {charge.status for charge in charges} == {"published"}
    for period in (0, 1):
        assert sum(charge.loss for charge in charges if charge.period == period) <= 0.3 * 10**12


def test_a_period_opens_with_a_balance_that_is_charged_and_with_nothing_of_the_last_periods():
    site = Steered(Ledger(Server(None)), spec_of("count", {"renew": True, "period": "28d"}), lambda _: [], NoNoise())
    first, renewed = site.release(0), [site.release(window) for window in (1, 28)][1]
    charged = [charge.loss for charge in charges_after(site.ledger, "s")]
    opening = 1.6 / 28**0.5 * 27 / 28
    for release, units in ((first, charged[0]), (renewed, charged[2])):
        assert opening < release["bounds"]["credit"] / 10**12 < units / 10**12 < opening + 0.15 + 1 / 28


@pytest.mark.parametrize("composition", ["gaussian", "zcdp"])
def test_a_user_who_floods_the_last_window_may_spend_what_rolled_over(composition):
    spec = spec_of("count", {"composition": composition})
    site = Steered(Ledger(Server(None)), spec, lone("all in the last window"), NoNoise())
    assert losses(site, range(WINDOWS)) > 0.4


def test_a_user_who_floods_every_window_loses_nearly_all_that_was_charged():
    site = Steered(Ledger(Server(None)), spec_of("count"), lone("one key in every window"), NoNoise())
    assert losses(site, range(WINDOWS)) > 0.9


def test_skipped_and_withheld_windows_share_changes_and_renewal_give_no_credit(hostile):
    def spec(share):
        metrics = {"m": {"bounds": "auto", "share": share}, "other": {}}
        return make_spec(metrics, budget={"period": f"{WINDOWS}d", "renew": True})

    site = Steered(Ledger(Server(None)), spec(0.4), lambda window: [(7, 0)] * 10**3)
    shares = {2: 0.01, 3: 0.9, 10: 0.5}
    losses(site, [1, 2, 3, 5, 4, 6, 9, 10, 14], lambda window: window in shares and site.restart(spec(shares[window])))
    statuses = [charge.status for charge in charges_after(site.ledger, "s")]
    assert [i for i, status in enumerate(statuses) if status == "withheld"] == [1]


def test_amendments_between_automatic_definitions_reset_no_spend(hostile):
    names = ["count", "every part, with a total", "per user", "sum in a range far too wide", "discovered"]
    site = Steered(Ledger(Server(None)), spec_of("count"), lone("spread evenly"))
    losses(site, range(WINDOWS - 1), lambda window: site.restart(spec_of(names[window % len(names)])))
    assert site.release(WINDOWS - 1)["revision"] == WINDOWS - 1


def test_credit_rolls_over_an_amendment():
    site = Steered(Ledger(Server(None)), spec_of("count"), lone("all in the last window"), NoNoise())
    assert losses(site, range(WINDOWS), lambda window: window == 6 and site.restart(spec_of("discovered"))) > 0.4


def test_windows_with_fixed_bounds_give_no_credit_before_or_between_automatic_ones():
    fixed = keyed_spec(40, {"period": f"{WINDOWS}d"})
    site = Steered(Ledger(Server(None)), fixed, lambda window: [(7, 0)] * 99 * (window != 2), NoNoise())
    changes = {2: spec_of("count"), 3: fixed, 5: spec_of("count")}
    # The user fills every window but one, and what they had saved in that one is forfeit.
    assert 0.6 < losses(site, range(WINDOWS), lambda window: site.restart(changes.get(window))) < 0.95


def bounded(spec, debits, terms, events, times=1):
    return debits.bound(terms, window_state(spec, [events], times).totals)[0]


@pytest.mark.parametrize("name", METRICS)
def test_what_a_user_adds_depends_on_nobody_else_nor_on_order_or_compaction(name):
    spec, random = spec_of(name), np.random.default_rng(1)
    metric, users = spec.metrics["m"], list(ADVERSARIES.values())
    blocks = len(blocks_of(metric))
    together, alone = AutoDebits(metric), [AutoDebits(metric) for _ in users]
    for window in range(4):
        yardstick = Yardstick(window + 1, random.uniform(-1, 1), 1)
        terms = Terms(yardstick, 10**10 * (window + 1), tuple(10 ** random.uniform(6, 8, blocks)))
        events = [[(user, *event) for event in sends(window, 4)] for user, sends in enumerate(users)]
        expected = {}
        for debits, own in zip(alone, events, strict=True):
            for key, row in rows(bounded(spec, debits, terms, own)).items():
                expected[key] = np.add(expected.get(key, 0), row).tolist()
        mixed = [event for own in events for event in own]
        random.shuffle(mixed)
        # A try that is dropped leaves no trace.
        bounded(spec, together, replace(terms, steps=(1e9,) * blocks), mixed)
        assert rows(bounded(spec, together, terms, mixed)) == expected
        record, together = together.take_records(snapshot=True)[0], AutoDebits(metric)
        together.apply(record)


def test_a_user_with_billions_of_events_at_the_end_of_the_range_stays_within_their_credit():
    spec = spec_of("every part, with a total")
    metric = spec.metrics["m"]
    debits, blocks = AutoDebits(metric), len(blocks_of(metric))
    terms = Terms(Yardstick(1, -1.0, 1), 10**12, (2.0**60,) * blocks)
    totals = bounded(spec, debits, terms, [(7, 0, 9), (7, 1, -9)], times=2**40 + 1)
    spent = sum(steps**2 for level in totals.levels for steps in level.sums.ravel().tolist())
    assert 0.999 < spent / (10**12 * 2**20) <= 1
    assert debits.take_records(snapshot=True)[0]["rows"][:, 1].tolist() == [spent]


@pytest.mark.parametrize("stat", ["count", "users"])
def test_the_threshold_allows_for_a_user_who_has_saved_all_their_credit(stat):
    spec = keyed_spec(None, {"period": f"{WINDOWS}d"}, bounds="auto", stats=[stat])
    site = Steered(Ledger(Server(None)), spec, lambda window: [(7, 0)] * 10**4 * (window == WINDOWS - 1), NoNoise())
    *_, last = map(site.release, range(WINDOWS))
    stddev, budget = last["stats"][stat]["stddev"], spec.budget
    credit = float(whole_budget(budget.delta - budget.threshold_delta)) * last["bounds"]["credit"] / 10**12
    most = min(stddev * credit**0.5, 1 if stat == "users" else np.inf)
    chance = -np.expm1(1024 * norm.logcdf((last["threshold"] - most) / stddev))
    charged = [charge.threshold / 10**12 for charge in charges_after(site.ledger, "s")]
    assert 0.999 < chance / (budget.threshold_delta * charged[-1]) <= 1
    assert sum(charged) <= 1
