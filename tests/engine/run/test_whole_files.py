"""On a Ray that `run` did not start, shards that see the files read whole ones by themselves."""

import gzip
import json
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run.input_files import InputFiles, WholeFile
from stream_dp.engine.run.job import Checks, Job
from stream_dp.errors import InputError
from stream_dp.ingest import streams
from stream_dp.ingest.from_spec import fields_of
from stream_dp.spec.times import DAY, parse_instant
from stream_dp.store.ledger.releases import ReleaseStore
from tests.support.specs import NoNoise, make_spec

START, TIME = parse_instant("2024-01-01"), "2024-01-01T12:00:00Z"
SPEC = make_spec(by=["os"], keys={"os": ["ios", "web"]})
THREADS = Cluster(NO_RAY, 2)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, tmp_path):
    monkeypatch.setattr(streams, "PIECE_BYTES", 1000)
    monkeypatch.chdir(tmp_path)


def csv_file(name, users, bad_line=None):
    lines = ["user,time", *(f"person{user},{TIME}" for user in users)]
    if bad_line:
        lines[bad_line - 1] = "somebody,never"
    path, text = Path(name), "\n".join(lines).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(text, 0) if path.suffix == ".gz" else text)
    return path


def inputs(paths):
    return InputFiles(paths, fields_of(SPEC).wanted, is_local=False, required=False)


def counts(ledger, paths, cluster=THREADS, **checks):
    [release] = Job(SPEC, ledger, START, START + DAY, NoNoise()).run(inputs(paths), cluster, Checks(**checks))
    return json.loads(release)["stats"]["count"]["value"]


def work(paths, shards):
    return list(inputs(paths).work_for(lambda action: [action()], shards))


def test_every_piece_of_every_file_counts_and_a_user_in_two_files_counts_once(ledger):
    paths = [csv_file(f"os=ios/{part}.csv", range(200 * part, 200 * part + 300)) for part in range(4)]
    paths += [csv_file("os=web/a.csv.gz", range(1000, 1250)), csv_file("os=web/none.csv", [])]
    assert {type(each) for each in work(paths, 2)} == {WholeFile}
    assert b"person" not in pickle.dumps(work(paths, 2))
    assert counts(ledger, paths) == [900, 250]


def test_a_shard_in_another_working_folder_finds_the_file_its_format_and_its_folders_field(ray, ledger, monkeypatch):
    Path("os=web").mkdir()
    monkeypatch.chdir("os=web")
    Path("link.csv").symlink_to(csv_file("../os=ios/data.json", range(70)).resolve())
    assert counts(ledger, [Path("link.csv")], Cluster(shards=1)) == [0, 70]


def test_a_file_that_would_hold_up_the_run_is_cut_for_all_shards(ledger):
    paths = [csv_file("os=ios/large.csv", range(1000)), csv_file("os=web/small.csv", range(1000, 1010))]
    *pieces, whole = work(paths, 2)
    assert len(pieces) > 10
    assert [isinstance(each, WholeFile) for each in [*pieces, whole]] == [False] * len(pieces) + [True]
    assert counts(ledger, paths) == [1000, 10]


def test_parquet_under_any_name_is_dealt_by_its_row_groups_unless_it_is_small():
    for name, users in [("000000_0", 20_000), ("000001_0", 20_000), ("000002_0", 1)]:
        pq.write_table(pa.table({"user": range(users), "time": [TIME] * users, "os": ["ios"] * users}), name)
    assert [isinstance(each, WholeFile) for each in work(sorted(Path().glob("0*")), 2)] == [False, False, True]


def test_the_first_bad_row_is_reported_though_a_later_file_comes_to_its_own_sooner(ledger):
    paths = [csv_file("os=ios/a.csv", range(1000), bad_line=990), csv_file("os=ios/b.csv", range(1000), bad_line=2)]
    with pytest.raises(InputError, match=r"^os=ios/a\.csv.*990"):
        counts(ledger, paths)
    assert counts(ledger, paths, skip_bad_rows=True) == [1000, 0]


def test_a_file_that_is_damaged_further_on_spends_nothing(ledger):
    paths = [csv_file("os=ios/a.csv", range(1000)), csv_file("os=ios/b.csv.gz", range(1000))]
    paths[1].write_bytes(paths[1].read_bytes()[:-500])
    with pytest.raises(InputError, match=r"b\.csv\.gz: is damaged"):
        counts(ledger, paths, skip_bad_rows=True)
    assert not ReleaseStore(ledger, "s").latest()
