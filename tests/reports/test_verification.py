import json

import pytest

from stream_dp import run
from stream_dp.reports.verification import verify_budget
from tests.support.ledgers import WHOLE, Term
from tests.support.specs import make_spec

PERIOD, CHARGES, RELEASES = "stream-dp:budget:s:period:0", "stream-dp:budget:s:charges", "stream-dp:stream:s:releases"
NUMBER = {"value": "x", "range": [-3, 40], "max_keys": 3, "max_events": 2}
METRICS = {
    "moments": NUMBER | {"stats": ["sum", "users", "variance", "p90"], "buckets": 4},
    "sum": NUMBER | {"stats": ["sum"]},
    "pure": NUMBER | {"stats": ["mean"], "noise": "laplace"},
    "vector": {"value": "v", "dimensions": 2, "max_norm": 5, "stats": ["mean"]},
    "found": {"by": ["k"], "discover": True, "max_keys": 2},
    "fixed": {"epsilon": 0.05, "delta": 5e-8},
}


@pytest.mark.parametrize("composition", ["basic", "advanced", "zcdp", "gaussian"])
def test_an_honest_ledger_agrees_for_every_kind_of_metric(redis, ledger, composition):
    spec = make_spec(METRICS, budget={"composition": composition, "period": "2d", "renew": True})
    rows = [{"user": 1, "time": "2024-01-01", "x": 1, "v": [1, 2], "k": "a"}]
    run(spec, rows, start="2024-01-01", end="2024-01-04", redis=redis.url, new_budget=True, ray="none")
    result = verify_budget(ledger, "s")
    assert (result["problems"], result["agrees"], result["releases"]) == ([], True, 18)
    assert [period["releases"] for period in result["periods"]] == [12, 6]


PREPAID = {
    "allowance": NUMBER | {"stats": ["variance"], "max_windows": 2},
    "found": {"by": ["k"], "discover": True, "max_windows": 2},
    "running": NUMBER | {"stats": ["mean"], "cumulative": True},
    "running-found": {"by": ["k"], "discover": True, "cumulative": True},
}


@pytest.mark.parametrize("composition", ["zcdp", "gaussian"])
def test_metrics_that_pay_up_front_agree_until_a_later_release_has_less_noise(redis, ledger, composition):
    spec = make_spec(PREPAID, budget={"composition": composition, "period": "3d", "renew": True})
    rows = [{"user": 1, "time": "2024-01-01", "x": 1, "k": "a"}]
    run(spec, rows, start="2024-01-01", end="2024-01-06", redis=redis.url, new_budget=True, ray="none")
    result = verify_budget(ledger, "s")
    assert (result["problems"], result["releases"]) == ([], 20)
    assert [period["fraction_recomputed"] for period in result["periods"]] == pytest.approx([1, 1])
    rewrite(redis.client, RELEASES, less_noise)
    assert "release 20 of s was charged 0 units" in verify_budget(ledger, "s")["problems"][0]


def test_the_spend_of_streams_that_share_a_budget_is_recomputed_and_others_are_left_out(ledger):
    Term(ledger, make_spec(share=0.5)).statuses(range(2))
    Term(ledger, make_spec(stream={"name": "t"}, budget={"name": "s"}, share=0.2)).statuses(range(3))
    Term(ledger, make_spec(stream={"name": "apart"})).statuses(range(4))
    result = verify_budget(ledger, "s")
    assert result["agrees"]
    assert result["periods"][0]["fraction_recomputed"] == pytest.approx(2 * 0.05 + 3 * 0.02)


def rewrite(client, key, change):
    """Changes the last entry of a Redis stream."""
    entries = client.xrange(key)
    [(field, text)] = entries[-1][1].items()
    document = json.loads(text)
    change(document)
    client.delete(key)
    for entry, fields in [*entries[:-1], (entries[-1][0], {field: json.dumps(document)})]:
        client.xadd(key, fields, entry)


def refund(client, units=WHOLE // 20):
    for field in ("loss", "loss:s/m"):
        client.hincrby(PERIOD, field, -units)


def refund_and_cover_up(client):
    refund(client)
    rewrite(client, CHARGES, lambda charge: charge.update(loss=WHOLE // 20))


def forget_the_last_release_but_keep_it(client):
    refund(client, WHOLE // 10)
    client.xdel(CHARGES, client.xrange(CHARGES)[-1][0])
    client.hincrby("stream-dp:stream:s", "sequence", -1)


def loosen_the_pinned_bound(client):
    pin = json.loads(client.hget("stream-dp:stream:s", "metric:m"))
    client.hset("stream-dp:stream:s", "metric:m", json.dumps(pin | {"max_events": 2}))


def less_noise(release):
    release["stats"]["count"]["stddev"] *= 0.9999


@pytest.mark.parametrize(
    ("tamper", "problem"),
    [
        (refund, "the ledger counts 250,000,000,000 units for s/m"),
        (lambda client: refund(client, 1), "but its charges add up to 300,000,000,000 units"),
        (lambda client: client.hset(PERIOD, "loss", 0), "counts 0 units for the whole budget"),
        (lambda client: client.delete(PERIOD), "counts 0 units for s/m"),
        (refund_and_cover_up, "release 3 of s was charged 50,000,000,000 units"),
        (forget_the_last_release_but_keep_it, "s counts 2 releases, but 3 are stored"),
        (loosen_the_pinned_bound, "the releases cost more than the whole budget"),
        (lambda client: rewrite(client, RELEASES, less_noise), "release 3 of s was charged 100,000,000,000 units"),
        (
            lambda client: rewrite(client, RELEASES, lambda r: r.update(start="2024-01-01", end="2024-01-02")),
            "a second release",
        ),
        (lambda client: rewrite(client, RELEASES, lambda r: r.pop("stats")), "does not state the noise"),
        (lambda client: client.delete(CHARGES), "release 1 of s has no charge"),
        (lambda client: client.xdel(RELEASES, "2-0"), "release 2 of s, which is missing"),
    ],
)
def test_a_tampered_ledger_is_caught(redis, ledger, tamper, problem):
    Term(ledger, make_spec()).statuses(range(3))
    tamper(redis.client)
    result = verify_budget(ledger, "s")
    assert not result["agrees"]
    assert problem in "\n".join(result["problems"])


def test_a_threshold_lower_than_was_paid_for_is_caught(redis, ledger):
    rows, spec = [{"user": 1, "time": "2024-01-01", "k": "a"}], make_spec(by=["k"], discover=True)
    run(spec, rows, start="2024-01-01", end="2024-01-02", redis=redis.url, new_budget=True, ray="none")
    rewrite(redis.client, RELEASES, lambda release: release.update(threshold=release["threshold"] * 0.999))
    assert "release 1 of s was charged" in verify_budget(ledger, "s")["problems"][0]
