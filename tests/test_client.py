import itertools
import threading

import httpx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_dp import Client, InputError, RollupError
from tests.support.processes import free_port
from tests.support.served import live_spec, served

COLUMNS = {"user": ["ann", "bob", "cy"], "region": ["eu", "us", "us"]}


def test_tables_records_and_files_are_all_sent(ledger, tmp_path):
    table = pa.table(COLUMNS)
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "a.csv", index=False)
    sources = [table, pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS), iter(table.to_pylist()), tmp_path / "a.csv"]
    with served(ledger, live_spec("1s", max_events=10)) as service, Client(service.url) as client:
        assert [client.send("s", source).accepted for source in sources] == [3] * 5
        assert service.total() == [5, 10]
        assert client.rollup("s", "m", by=[]).stats["count"]["value"] == [15]
        assert client.rollup("s", "m", where={"region": ["us"]}).stats["count"]["value"] == [10]
        with pytest.raises(RollupError, match="not a key field"):
            client.rollup("s", "m", by=["country"])
        with pytest.raises(InputError, match="region"):
            client.send("s", pa.table({"user": [1]}))


def test_a_batch_whose_reply_is_lost_is_sent_again_and_counted_once(ledger, monkeypatch):
    real, replies = httpx.Client.send, []

    def lose_the_first_reply(self, request, **options):
        response = real(self, request, **options)
        if request.method == "POST":
            replies.append(response.status_code)
            if len(replies) == 1:
                response.close()
                raise httpx.ReadError("connection reset")
        return response

    monkeypatch.setattr(httpx.Client, "send", lose_the_first_reply)
    with served(ledger, live_spec("1s", max_events=10)) as service, Client(service.url) as client:
        assert client.send("s", pa.table(COLUMNS)).accepted == 3
        assert (replies, service.total()) == ([200, 200], [1, 2])


def test_a_subscriber_rides_out_a_restart_with_no_gap_or_repeat(ledger):
    spec, port, seen = live_spec("0.2s", keys={"region": ["line\u2028break"]}), free_port(), []
    with Client(f"http://127.0.0.1:{port}") as client:
        with served(ledger, spec, port=port):
            subscription = client.subscribe("s")
            seen += itertools.islice(subscription, 3)
        reader = threading.Thread(target=lambda: seen.extend(itertools.islice(subscription, 12)))
        reader.start()
        with served(ledger, spec, port=port):
            reader.join(90)
            assert seen == list(client.releases("s"))[:15]
    assert [release.sequence for release in seen] == list(range(1, 16))
