import csv
import io
import json
import signal
from types import SimpleNamespace

import pytest

from stream_dp.cli import terminal
from tests.support.ledgers import Term
from tests.support.services import served_spec
from tests.support.specs import make_spec
from tests.support.stepped import stepped


@pytest.fixture(params=["ledger", "service"])
def budget(request, cli, redis, monkeypatch):
    """The command, on a budget that has paid 40% for each of two windows and withheld a third."""
    for module in ("store.ledger.charges", "server.routes.accounting"):
        monkeypatch.setattr(f"stream_dp.{module}.PAGE", 2)
    with (
        stepped(redis, served_spec({"m": {"epsilon": 0.4}}, epsilon=1, delta=0)) as service,
        service.listening() as http,
    ):
        service.close_until(30, 3)
        monkeypatch.setenv("STREAM_DP_TOKEN", http.headers["Authorization"].removeprefix("Bearer "))
        source = ["--redis", redis.url] if request.param == "ledger" else ["--url", http.base_url]
        yield lambda *args: cli("budget", *args, *source)


def test_the_history_lists_every_charge_in_each_format(budget):
    charges = json.loads(budget("--history", "--json").out)
    expected = [(1, "published", 0.4), (2, "published", 0.4), (3, "withheld", 0)]
    assert [(each["sequence"], each["status"], each["fraction"]) for each in charges] == expected
    rows = list(csv.DictReader(io.StringIO(budget("--history", "--format", "csv").out)))
    assert rows == [{name: str(value) for name, value in charge.items()} for charge in charges]
    assert [line.split()[-1] for line in budget("--history").out.splitlines()] == ["cost", "40%", "40%", "0%"]


def test_the_exit_code_says_whether_enough_is_left_and_whether_the_ledger_agrees(budget, redis):
    assert budget("--fail-below", "0.2").code == 0
    low = budget("s", "--fail-below", "0.21")
    assert (low.code, "20.0% left" in low.out, "below 21.0%" in low.err) == (3, True, True)
    assert "no budget 'other', only s" in budget("other").err

    honest = budget("--verify")
    assert (honest.code, "agrees" in honest.out, honest.out.count("80.0000%, ε 0.8")) == (0, True, 2)
    redis.client.hset("stream-dp:budget:s:period:0", "loss", 0)
    tampered = budget("--verify")
    assert (tampered.code, "counts 0 units" in tampered.out) == (1, True)
    assert json.loads(budget("--verify", "--json").out)[0]["agrees"] is False


def test_watching_prints_each_change_once(cli, redis, ledger, monkeypatch):
    term = Term(ledger, make_spec())
    windows = iter([None, 0, None, 1])

    def meanwhile(_):
        window = next(windows, "stop")
        if window == "stop":
            raise terminal.Stopped(signal.SIGINT)
        if window is not None:
            term.release(window)

    monkeypatch.setattr("stream_dp.cli.budget.time", SimpleNamespace(sleep=meanwhile))
    lines = cli("budget", "--watch", "--json", "--redis", redis.url).out.splitlines()
    assert [json.loads(line)[0]["fraction_left"] for line in lines] == [1, 0.9, 0.8]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fail-below 20", "write 20% as 0.2"),
        ("--fail-below nan", "from 0 to 1"),
        ("--format csv", "is for --history"),
        ("--watch --verify", "pass only one"),
        ("--fail-below 0.2", "no budget yet"),
        ("--verify", "no budget yet"),
    ],
)
def test_a_check_that_cannot_be_made_does_not_pass(cli, arguments, message):
    result = cli("budget", *arguments.split())
    assert (result.code, message in result.err) == (2, True)
