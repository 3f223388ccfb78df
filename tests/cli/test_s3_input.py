"""`s3://` inputs, against a real S3 server."""

import gzip
import json
import os
import pickle
from unittest import mock

import pyarrow as pa
import pytest

from stream_dp.engine.cluster.actors import _RayActor
from stream_dp.engine.run import input_files
from stream_dp.engine.run.input_files import InputFiles, Work
from stream_dp.errors import InputError
from stream_dp.filesystem import open_filesystem
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.sources.inputs import expand, file_pieces
from tests.ingest.reading import as_parquet
from tests.support.nodes import Nodes
from tests.support.served import live_spec, served
from tests.support.specs import make_spec, write_spec

TIME = "2024-01-01T12:00:00Z"
OBJECTS = {
    "in/region=eu/a.parquet": as_parquet(pa.table({"user": ["a", "b", "c"], "time": [TIME] * 3}), row_group_size=2),
    "in/region=eu/_SUCCESS": b"",
    "in/region=us/b [1].csv.gz": gzip.compress(f"user,time\nd,{TIME}\n".encode()),
    "in/_temporary/0/c.csv": f"user,time,region\ne,{TIME},us\n".encode(),
    "index/d.csv": b"not events",
}


def put(s3, objects):
    filesystem, bucket = open_filesystem(s3)
    for key, content in objects.items():
        with filesystem.open_output_stream(f"{bucket}/{key}", compression=None) as file:
            file.write(content)


@pytest.fixture
def events(s3):
    put(s3, OBJECTS)
    return f"{s3}/in"


def test_a_url_is_an_object_a_folder_or_a_glob(events):
    def names(*suffixes):
        return [file.name for file in expand([events + suffix for suffix in suffixes])]

    assert names("") == names("/") == names("/*") == names("", "/region=eu") == ["a.parquet", "b [1].csv.gz"]
    assert names("/**/*.parquet") == names("/region=e?") == names("/region=eu/a.parquet") == ["a.parquet"]
    assert names("/region=us/b [1].csv.gz") == ["b [1].csv.gz"]
    for missing in ("/region=e", "/*.csv"):
        with pytest.raises(InputError, match="no such object"):
            names(missing)


def test_wrong_keys_and_lake_tables_are_refused(events, s3, monkeypatch):
    put(s3, {"in/_delta_log/0.json": b"{}"})
    with pytest.raises(InputError, match="Delta"):
        expand([f"{events}/region=eu"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the key")
    with pytest.raises(InputError, match=r"s3://.*AWS_\*"):
        expand([events])


def counts(cli, events, *options):
    write_spec("spec.toml", budget={"epsilon": 1e9}, by=["region"], keys={"region": ["eu", "us"]})
    day = ("--from", "2024-01-01", "--to", "2024-01-02", "--state", "memory", "--format", "jsonl")
    result = cli("run", "spec.toml", events, *day, *options)
    assert result.code == 0, result.err
    return [round(value) for value in json.loads(result.out)["stats"]["count"]["value"]]


def test_run_reads_them(cli, events):
    assert counts(cli, events) == [3, 1]


@pytest.mark.long
@pytest.mark.parametrize("wrong_keys", [{}, {"AWS_SECRET_ACCESS_KEY": "not the key"}], ids=["keys", "no keys"])
def test_on_a_ray_cluster_rows_are_sent_only_to_a_node_that_lacks_the_keys(cli, events, monkeypatch, wrong_keys):
    sent, call = [], _RayActor.call

    def noting(self, method, *args):
        sent.extend(pickle.dumps(each) for each in args if isinstance(each, Work))
        return call(self, method, *args)

    monkeypatch.setattr(_RayActor, "call", noting)
    with Nodes(0) as cluster:
        cluster.add(**wrong_keys)
        assert counts(cli, events, "--ray", cluster.address, "--shards", 1) == [3, 1]
    assert {TIME.encode() in each for each in sent} == {bool(wrong_keys)}


def test_a_node_at_another_endpoint_is_not_told_of_the_objects(events):
    asked = []

    def on_each_shard(action):
        asked.append(pickle.dumps(action))
        with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=os.environ["AWS_ENDPOINT_URL"] + "/other"):
            return [action()]

    assert TIME.encode() in sent_to_nodes(expand([events]), on_each_shard)
    assert asked
    assert b"a.parquet" not in b"".join(asked)


def sent_to_nodes(paths, on_each_shard):
    files = InputFiles(paths, fields_of(make_spec()).wanted, is_local=False, required=False)
    return pickle.dumps(list(files.work_for(on_each_shard, 1)))


def test_a_loopback_endpoint_is_another_server_on_another_machine(events):
    def elsewhere(action):
        with mock.patch.object(input_files, "network_identity", lambda: ("another machine",)):
            return [action()]

    assert TIME.encode() not in sent_to_nodes(expand([events]), lambda action: [action()])
    assert TIME.encode() in sent_to_nodes(expand([events]), elsewhere)


def test_a_bucket_that_a_node_cannot_read_is_noticed_among_many_objects_of_another(s3, s3_server):
    private, row = s3_server.new_bucket(), f"user,time\na,{TIME}\n".encode()
    put(s3, {f"{number}.csv": row for number in range(39)})
    put(private, {"a.csv": row})

    def without_that_bucket(action):
        def client_of(url):
            if url.startswith(private):
                raise PermissionError
            return open_filesystem(url)

        with mock.patch("stream_dp.ingest.s3.open_filesystem", client_of):
            return [pickle.loads(pickle.dumps(action))()]

    assert TIME.encode() not in sent_to_nodes(expand([s3]), without_that_bucket)
    assert TIME.encode() in sent_to_nodes(expand([s3, private]), without_that_bucket)


def test_an_object_goes_to_a_node_without_the_client_that_listed_it(events):
    file, _ = expand([events])
    assert file.listed_by is not None
    assert pickle.loads(pickle.dumps(file)).listed_by is None


def test_text_that_is_replaced_while_it_is_read_is_refused(s3):
    put(s3, {"a.csv": f"user,time\na,{TIME}\n".encode()})
    next(pieces := file_pieces(*expand([s3]), fields_of(make_spec()).wanted))
    put(s3, {"a.csv": f"user,time\nb,{TIME}\n".encode()})
    with pytest.raises(InputError, match="changed while it was being read"):
        list(pieces)


@pytest.mark.parametrize("where", ["in S3", "on disk"])
@pytest.mark.parametrize("new", [{"user": ["c", "d"], "time": [TIME] * 2}, {"user": ["c"]}], ids=["alike", "smaller"])
def test_a_parquet_file_that_is_replaced_is_refused_by_whoever_reads_it(s3, tmp_path, where, new):
    folder = s3 if where == "in S3" else str(tmp_path)

    def write(columns):
        put(folder, {"a.parquet": as_parquet(pa.table(columns))})
        if where == "on disk":
            os.utime(tmp_path / "a.parquet", (0, 0))

    wanted = fields_of(make_spec()).wanted
    write({"user": ["a", "b"], "time": [TIME] * 2})
    [path] = expand([f"{folder}/a.parquet"])
    [for_a_shard] = file_pieces(path, wanted)
    assert len(for_a_shard.rows(wanted)) == 2
    next(read_here := file_pieces(path, wanted, portable=True))
    write(new)
    for read in (lambda: for_a_shard.rows(wanted), lambda: list(read_here)):
        with pytest.raises(InputError, match=r"a\.parquet: changed while it was being read"):
            read()


def test_send_reads_them(cli, events, ledger):
    with served(ledger, live_spec("1s")) as service:
        assert cli("send", "s", events, "--url", service.url).code == 0
        assert service.total() == [3, 1]
