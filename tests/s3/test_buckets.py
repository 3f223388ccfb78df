"""Versions, regions and faults, against a real S3 server."""

import gzip
import io
import os
import random
import socket
import socketserver
import threading
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pytest

from stream_dp.backoff import Backoff
from stream_dp.errors import ServiceError, UnavailableError
from stream_dp.export.parquet import ParquetTarget
from stream_dp.ingest.sources.inputs import expand
from stream_dp.store.storage.files import Storage, StorageRefusedError, StorageUnavailableError
from tests.ingest.reading import as_parquet
from tests.support.s3 import S3Process
from tests.support.specs import write_spec

DAY = ("--from", "2024-01-01", "--to", "2024-01-02")
TIME = "2024-01-01T12:00:00Z"


def checkpoints(url, on_fault=lambda _: None):
    storage = Storage(f"{url}/below", "ledger", on_fault)
    storage.mark()
    return storage.checkpoints("s", 0)


def bucket_of(url):
    return url.removeprefix("s3://")


@pytest.mark.parametrize("statuses", [[], ["Enabled"], ["Enabled", "Suspended"]], ids=str)
def test_a_deleted_file_leaves_no_version_whenever_it_was_written(s3, s3_server, statuses):
    client, directory = s3_server.client(), checkpoints(s3)
    names = [directory.write("1", ".msgpack", b"exact").name]
    for status in statuses:
        client.put_bucket_versioning(Bucket=bucket_of(s3), VersioningConfiguration={"Status": status})
        names.append(directory.write("1", ".msgpack", b"exact").name)
    kept = directory.write("2", ".msgpack", b"newer")
    for name in [*names, names[0]]:
        directory.delete(name)
    left = client.list_object_versions(Bucket=bucket_of(s3), Prefix=f"below/{directory.path}/")
    assert [each["Key"].rpartition("/")[2] for each in left["Versions"]] == [kept.name]
    # While versioning is suspended, MinIO does not tell of the empty marker that it leaves.
    assert "DeleteMarkers" not in left or "Suspended" in statuses
    assert directory.read(kept) == b"newer"


def test_an_upload_that_was_repeated_is_deleted_with_all_its_versions(s3, s3_server):
    client, directory = s3_server.client(), checkpoints(s3)
    client.put_bucket_versioning(Bucket=bucket_of(s3), VersioningConfiguration={"Status": "Enabled"})
    for _ in range(3):
        directory.storage.backend.write(f"{directory.path}/1", memoryview(b"exact"), private=True)
    directory.delete("1")
    left = client.list_object_versions(Bucket=bucket_of(s3), Prefix=f"below/{directory.path}/")
    assert not left.keys() & {"Versions", "DeleteMarkers"}


def test_a_version_that_may_not_be_deleted_is_reported_and_stays_in_sight(s3, s3_server):
    client, locked, faults = s3_server.client(), f"{bucket_of(s3)}-locked", []
    client.create_bucket(Bucket=locked, ObjectLockEnabledForBucket=True)
    directory = checkpoints(f"s3://{locked}", faults.append)
    name = directory.write("1", ".msgpack", b"exact").name
    client.put_object_legal_hold(Bucket=locked, Key=f"below/{directory.path}/{name}", LegalHold={"Status": "ON"})
    with pytest.raises(StorageUnavailableError):
        directory.delete(name)
    assert directory.names() == [name]
    assert "secret/ledger/checkpoints/s/0 could not be deleted" in faults[0]


def test_a_bucket_is_used_in_its_own_region_whatever_the_variable_says(s3, tmp_path, monkeypatch):
    with S3Process(tmp_path, region="eu-west-3") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        url = server.new_bucket()
        directory = checkpoints(url)
        pointer = directory.write("1", ".msgpack", b"exact")
        assert directory.read(pointer) == b"exact"
        assert [file.name for file in expand([f"{url}/below/{directory.path}"])] == [pointer.name]
        assert ParquetTarget(url, "s").position() is None
        directory.delete(pointer.name)
        assert directory.names() == []


def test_wrong_keys_are_not_tried_again(cli, s3, monkeypatch):
    write_spec("spec.toml", window="10m")
    Path("a.csv").write_text(f"user,time\na,{TIME}\n")
    assert cli("run", "spec.toml", "a.csv", *DAY, "--state", "state", "--storage", s3).code == 0
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setattr(Backoff, "wait", lambda *_: pytest.fail("it was tried again"))
    # The first hundred releases have moved to the storage.
    for destination, words in [(f"{s3}/out", "cannot be written"), ("out", "cannot be used")]:
        result = cli("export", "s", "--state", "state", "--to", destination)
        assert (result.code, words in result.err) == (1, True), result.err
    with pytest.raises(StorageRefusedError):
        checkpoints(s3)


@contextmanager
def flaky_network(monkeypatch):
    """Leads clients through a relay that cuts each connection once 50 kB have come back, as in mid-download."""
    server_port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])

    def copy(source, target, most):
        with suppress(OSError):
            while most > 0 and (data := source.recv(4096)):
                target.sendall(data)
                most -= len(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server_port)) as server:
                threading.Thread(target=copy, args=(self.request, server, 2**30), daemon=True).start()
                copy(server, self.request, 50_000)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_address[1]}")
        try:
            yield
        finally:
            relay.shutdown()


def large_file(name):
    users = [random.Random(number).randbytes(16).hex() for number in range(10_000)]
    text = "".join(["user,time\n", *(f"{user},{TIME}\n" for user in users)]).encode()
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", text)
    table = pa.table({"user": users, "time": [TIME] * len(users)})
    return {"a.csv": text, "a.csv.gz": gzip.compress(text), "a.zip": zipped.getvalue()}.get(name) or as_parquet(table)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.zip", "a.parquet"])
def test_a_download_that_breaks_off_is_not_blamed_on_the_file(cli, s3, s3_server, monkeypatch, name):
    s3_server.client().put_object(Bucket=bucket_of(s3), Key=name, Body=large_file(name))
    write_spec("spec.toml")
    with flaky_network(monkeypatch):
        result = cli("run", "spec.toml", f"{s3}/{name}", *DAY, "--state", "memory")
    assert (result.code, "S3 did not deliver it" in result.err, "damaged" in result.err) == (1, True, False), result.err


def test_a_server_that_is_away_is_a_fault_that_passes(s3, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ServiceError, match="S3 did not deliver it"):
            expand([s3])
        with pytest.raises(UnavailableError):
            ParquetTarget(s3, "s").position()
        with pytest.raises(StorageUnavailableError) as raised:
            checkpoints(s3)
        assert not isinstance(raised.value, StorageRefusedError)
