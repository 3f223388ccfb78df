"""After a 413, a batch goes in parts, and each event still counts once."""

import csv
import json
import random

import httpx
import msgpack
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_dp import Client, UnavailableError
from stream_dp.sending.kafka.messages import message_batches
from tests.support.served import live_spec, served


class Proxy:
    """Stands between the client and the service. It refuses bodies over `limit`, and fails after `left` others."""

    def __init__(self, monkeypatch):
        self.limit, self.left, self.refusals = 5000, -1, 0
        send = httpx.Client.send

        def forward(client, request, **options):
            if len(request.content) > self.limit:
                self.refusals += 1
                return httpx.Response(413, text="<html>", request=request)
            response = send(client, request, **options)
            self.left -= request.method == "POST"
            if self.left == 0:
                self.left = -1
                response.close()
                raise httpx.ReadError("connection reset")
            return response

        monkeypatch.setattr(httpx.Client, "send", forward)


@pytest.fixture
def proxy(monkeypatch):
    return Proxy(monkeypatch)


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        file.write("Exported on Monday\n\n")
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


WRITERS = {
    "csv": write_csv,
    "ndjson": lambda path, rows: path.write_text("".join(json.dumps(row) + "\n" for row in rows)),
    "json": lambda path, rows: path.write_text(json.dumps(rows, indent=1)),
    "msgpack": lambda path, rows: path.write_bytes(msgpack.packb(rows)),
    "parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path),
}


def test_every_format_is_cut_between_rows_and_errors_keep_their_lines(ledger, proxy, tmp_path):
    notes = random.Random(1).choices(["plain", 'with "quotes", and [commas]', "three\nshort\nlines"], k=600)
    rows = [{"user": f"u{n}", "region": "eu", "v": "1", "note": note} for n, note in enumerate(notes)]
    rows[3]["v"] = rows[450]["v"] = "much"
    rows[200]["v"] = "1" * 6000
    with served(ledger, live_spec("1s", max_events=10, value="v")) as service:
        for suffix, write in WRITERS.items():
            write(path := tmp_path / f"events.{suffix}", rows)
            with Client(service.url) as client:
                result = client.send("s", path)
            lines = [row + 1 for row in (3, 200, 450)]
            if suffix == "csv":
                text = path.read_text().split("\n")
                lines = [next(n for n, line in enumerate(text, 1) if line.startswith(f"u{i - 1},")) for i in lines]
            assert (result.accepted, result.rejected) == (597, 3), suffix
            assert [error["line"] for error in result.errors] == lines, suffix
            assert "too large" in result.errors[1]["cause"]
        assert service.total() == [597 * len(WRITERS), 0]


def test_envelopes_stay_whole_and_every_part_keeps_the_fields_of_its_folder(ledger, proxy, tmp_path):
    (folder := tmp_path / "region=us").mkdir()
    WRITERS["ndjson"](folder / "a.ndjson", [{"batch": [{"user": n}, {"user": -n}]} for n in range(1, 301)])
    write_csv(folder / "b.csv", [{"user": f"user {n}", "note": "plain"} for n in range(1000)])
    specs = live_spec("1s", {"records": "batch"}), live_spec("1s", {"name": "t"})
    with served(ledger, *specs) as service, Client(service.url) as client:
        assert client.send("s", folder / "a.ndjson").accepted == 600
        assert client.send("t", folder / "b.csv").accepted == 1000
        assert service.total() == [0, 600]
    assert min(file.stat().st_size for file in folder.iterdir()) > proxy.limit


def test_a_size_that_was_refused_is_not_tried_again(ledger, proxy):
    rows = [{"user": f"u{n:04}", "region": "eu"} for n in range(512)]
    with served(ledger, live_spec()) as service, Client(service.url) as client:
        assert client.send("s", rows).accepted == 512
        learnt = proxy.refusals
        assert client.send("s", rows).accepted == 512
    assert proxy.refusals == learnt > 0


@pytest.mark.parametrize("limits", [(500, 500), (500, 10**6), (10**6, 500), (500, 1500), (600, 300)])
def test_whoever_resumes_a_kafka_batch_neither_loses_nor_doubles_whatever_the_limit_is_then(ledger, proxy, limits):
    """The first sender dies with a request in doubt. Before the second starts, compaction removes the `us` messages."""
    kept = [(offset, json.dumps({"user": offset, "region": "eu"}).encode()) for offset in range(100, 300, 3)]
    removed = [(offset, json.dumps({"user": offset, "region": "us"}).encode()) for offset in range(101, 160, 3)]

    def send(messages, key, limit):
        proxy.limit = limit
        with Client(service.url, retry_for=0) as client:
            sender = client._sender("s")
            [(_, batch)] = message_batches(sorted(messages), sender.wanted(), "t[0]")
            list(sender.deliver(batch, key))

    deaths = [1] if limits[0] == 10**6 else [1, 3, 5]
    with served(ledger, live_spec("0.2s", max_events=100)) as service:
        for requests in deaths:
            proxy.left = requests
            with pytest.raises(UnavailableError):
                send(kept + removed, f"batch-{requests}", limits[0])
            send(kept, f"batch-{requests}", limits[1])
        assert service.total()[0] == len(kept) * len(deaths)
