import pytest

from stream_dp.errors import InputError
from tests.ingest.reading import USER_AND_KEY, posted, read_file

LIMIT = 50_000
BODIES = {
    "text/csv": lambda count: b"user,key\nann,a\n" + b"x\n" * count,
    "text/csv; charset=utf-8": lambda count: b"user,key\nann,a\n" + b'"a"\n' * count,
    "application/x-ndjson": lambda count: b'{"user":"ann","key":"a"}\n' + b"x\n" * count,
    "application/json": lambda count: b'[{"user":"ann","key":"a"}' + b",1" * count + b"]",
    "application/msgpack": lambda count: b"\x82\xa4user\xa3ann\xa3key\xa1a" + b"\x01" * count,
}


@pytest.mark.parametrize("kind", BODIES)
def test_a_request_is_refused_whole_past_the_limit_on_malformed_rows(kind):
    outcome = posted(BODIES[kind](LIMIT), USER_AND_KEY, kind)
    assert (outcome.rows, outcome.rejected) == ([("ann", "a")], LIMIT)
    with pytest.raises(InputError, match="more than 50,000 rows of one request are malformed"):
        posted(BODIES[kind](LIMIT + 1), USER_AND_KEY, kind)


def test_the_inner_lines_of_quoted_cells_are_not_malformed():
    cell = b'"a\n' + b"x\n" * 100 + b'b"'
    outcome = posted(b"user,key\n" + (b"ann,%s\nbob,b\n" % cell) * 600, USER_AND_KEY, "text/csv")
    assert (len(outcome.rows), outcome.rejected) == (1200, 0)


def test_a_file_has_no_limit_on_malformed_rows(tmp_path):
    path = tmp_path / "events.csv"
    path.write_bytes(BODIES["text/csv"](LIMIT + 1) + b"bob,b\n")
    outcome = read_file(path, USER_AND_KEY)
    assert (outcome.rows, outcome.rejected) == ([("ann", "a"), ("bob", "b")], LIMIT + 1)
