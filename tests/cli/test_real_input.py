import json
import os
import subprocess

from stream_dp.store.log.log import Log
from tests.support.processes import PROGRAM, stream_dp, wait_for
from tests.support.served import live_spec, served
from tests.support.specs import write_spec


def test_send_follows_a_file_that_grows(ledger, tmp_path, tool, monkeypatch):
    accept, accepted = Log.append, []

    def accept_and_count(self, *work):
        reply = accept(self, *work)
        accepted.append(work[0].rows["accepted"])
        return reply

    monkeypatch.setattr(Log, "append", accept_and_count)
    path = tmp_path / "events.csv"
    path.write_text("user,region\nann,eu\nbob,")
    with (
        served(ledger, live_spec("1s")) as service,
        subprocess.Popen([tool("tail"), "-f", path], stdout=subprocess.PIPE) as tail,
        subprocess.Popen(
            [*PROGRAM, "send", "s", "--url", service.url], stdin=tail.stdout, stdout=subprocess.PIPE
        ) as send,
    ):
        try:
            wait_for(lambda: sum(accepted) == 1, what="the first row")
            with path.open("a") as file:
                file.write("us\ncy,us\n")
            wait_for(lambda: sum(accepted) == 3, what="the rows that were added")
        finally:
            tail.kill()
        assert send.communicate(timeout=120)[0] == b"3 accepted, 0 late, 0 skipped, 0 rejected\n"
        assert service.total() == [1, 2]


def test_days_follow_the_zone_of_the_spec_and_not_that_of_the_host(tmp_path):
    """Berlin's clocks went forward on 31 March 2024, so that day has 23 hours."""
    stream = {"timezone": "Europe/Berlin"}
    spec = write_spec(tmp_path / "spec.toml", stream=stream, budget={"start": "2024-03-30", "epsilon": 1e6})
    times = ["03-30 23:59", "03-30T23:00Z", "03-31 23:59", "03-31T21:59Z", "03-31T22:00Z", "04-01 00:00"]
    (tmp_path / "a.csv").write_text("user,time\n" + "".join(f"é{n},2024-{t}\n" for n, t in enumerate(times)), "utf-8")
    host = {"TZ": "Pacific/Kiritimati"}
    # In an ASCII locale, Python 3.11 itself cannot start with an editable install under any other path.
    if __file__.isascii():
        host |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = "--from 2024-03-30 --to 2024-04-02 --ray none --state memory --format jsonl"
    result = stream_dp("run", spec, tmp_path / "a.csv", *options.split(), env=os.environ | host)
    assert result.returncode == 0, result.stderr
    releases = map(json.loads, result.stdout.splitlines())
    assert [(each["start"], round(each["stats"]["count"]["value"][0])) for each in releases] == [
        ("2024-03-29T23:00:00Z", 1),
        ("2024-03-30T23:00:00Z", 3),
        ("2024-03-31T22:00:00Z", 2),
    ]
