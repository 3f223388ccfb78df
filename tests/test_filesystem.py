import os

import pyarrow.fs
import pytest

from stream_dp.errors import UsageError
from stream_dp.filesystem import open_filesystem


def test_a_relative_path_is_found_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "a b%20.txt").write_bytes(b"local")
    monkeypatch.chdir(tmp_path)
    filesystem, path = open_filesystem("a b%20.txt")
    assert filesystem.open_input_stream(path).read() == b"local"


def test_an_object_is_written_and_read_at_the_endpoint_that_the_environment_names(s3):
    filesystem, path = open_filesystem(f"{s3}/some folder/")
    with filesystem.open_output_stream(f"{path}/a") as file:
        file.write(b"remote")
    filesystem, path = open_filesystem(f"{s3}/some folder/a")
    assert filesystem.open_input_stream(path).read() == b"remote"


@pytest.mark.parametrize(("given", "in_force"), [(None, "true"), ("", "true"), ("1", "true"), ("false", "false")])
def test_the_metadata_address_is_off_unless_the_user_turns_it_on(monkeypatch, given, in_force):
    """No client is made: a stand-in notes what one would have found."""
    monkeypatch.setattr(pyarrow.fs, "S3FileSystem", lambda **_: os.environ["AWS_EC2_METADATA_DISABLED"])
    monkeypatch.setattr("stream_dp.s3.clients._region_of", lambda *_: None)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    if given is not None:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", given)
    assert open_filesystem("s3://bucket/path") == (in_force, "bucket/path")


@pytest.mark.parametrize("url", ["s3://", "s3:///path", "s3://key:secret@bucket/path", "s3://127.0.0.1:9000/bucket"])
def test_a_url_without_a_plain_bucket_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match="s3://BUCKET/PATH") as refusal:
        open_filesystem(url)
    assert "secret" not in str(refusal.value)
