import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp.errors import InputError
from stream_dp.ingest.columns import Fields
from stream_dp.ingest.formats import csv as csv_format
from stream_dp.ingest.sources.bodies import file_bodies
from stream_dp.ingest.sources.inputs import field_names, file_pieces
from tests.ingest.reading import FIELDS, NEW_YEAR, USER_AND_KEY, posted, read, sent

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

CLEAN = "user,time,key,value\nzoë,2024-01-01,€,1.5\nbob,2024-01-01,NA,NA\n"
ROWS = [("zoë", NEW_YEAR, "€", 1.5), ("bob", NEW_YEAR, "NA", None)]
SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    "two encodings": CLEAN.replace("bob", "zoë").encode().replace("zoë,2024-01-01,N".encode(), b"bob\xa0,2024-01-01,N"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line feed": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "title": "Usage, by user, in March\nsep=,\n,,,\n\n" + CLEAN,
    "blank lines": CLEAN.replace("\n", "\n\n \r\n"),
    "header's case": CLEAN.replace("user,time", " User , TIME"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "spaces and quotes": '"' + CLEAN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "unnamed column": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_is_read_and_sent_the_same_however_it_was_saved(form, tmp_path):
    path, content = tmp_path / "events", SAVED[form]
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    outcome = read(file_pieces(path, FIELDS))
    assert (outcome.rows, outcome.rejected) == (ROWS, 0)
    assert sent(file_bodies(path, 40)) == outcome
    assert [name.lower() for name in field_names(path)] == ["user", "time", "key", "value"]


def test_a_missing_column_names_the_file_the_field_and_the_near_name(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("Report\n" + CLEAN.replace("value", "valeu"))
    with pytest.raises(InputError, match=r"events\.csv.*'value'.*did you mean 'valeu'"):
        read(file_pieces(path, FIELDS))


def test_a_file_with_no_header_is_refused_without_showing_its_rows():
    with pytest.raises(InputError, match="no column 'user'") as caught:
        posted(CLEAN.partition("\n")[2])
    assert "bob" not in str(caught.value)


def test_a_column_that_is_named_twice_is_refused():
    with pytest.raises(InputError, match="2 columns are named 'key'"):
        posted("user,key,key\na,b,c\n", USER_AND_KEY)


def test_a_point_before_three_digits_is_ambiguous_between_semicolons():
    body = "user;value\na;1.234\nb;1.5\n"
    outcome = posted(body, Fields("user", numbers=("value",)))
    assert outcome.rows == [("b", 1.5)]
    assert "stream.decimal" in outcome.errors[0][2]
    assert posted(body, Fields("user", numbers=("value",), decimal=".")).rows == [("a", 1.234), ("b", 1.5)]


def test_an_unclosed_quote_swallows_no_row():
    outcome = posted('user,key\na,"open\nb,x\nc,5"\n', USER_AND_KEY)
    assert outcome.rows == [("b", "x"), ("c", '5"')]
    assert [(line, cause.partition(".")[0]) for line, _, cause in outcome.errors] == [
        (2, "has a quote that is not closed")
    ]


def test_a_quoted_cell_may_span_lines():
    outcome = posted('user,key\r\na,"one\r\n\r\n""two"""\r\nb,x\r\n', USER_AND_KEY)
    assert outcome.fates == ([("a", 'one\n\n"two"'), ("b", "x")], [2, 5], 0, 0, 0)


def test_the_first_cell_may_span_lines_too():
    assert posted('key,user\n"one\ntwo",a\n', USER_AND_KEY).fates == ([("a", "one\ntwo")], [2], 0, 0, 0)


def test_a_record_of_too_many_lines_is_rejected():
    outcome = posted('user,key\na,"' + "\n" * 200 + '"\nb,x\n', USER_AND_KEY)
    assert (outcome.rows, outcome.errors[0][0]) == ([("b", "x")], 2)


@pytest.mark.parametrize(("cells", "accepted"), [(5, 1), (6, 0)])
def test_five_cells_of_a_record_may_span_lines(cells, accepted):
    assert len(posted("user" + ",x" * cells + "\na" + ',"1\n2"' * cells, Fields("user")).rows) == accepted


def test_a_row_with_too_few_or_too_many_cells_is_rejected():
    outcome = posted("user,key\na\n\nb,1,5\n" + "c,x\n" * 40, USER_AND_KEY)
    assert outcome.rows == [("c", "x")] * 40
    assert [line for line, _, _ in outcome.errors] == [2, 4]


CELLS = st.text('ab,;" \n', max_size=5)
JUNK = st.lists(st.sampled_from([*'ab,,"" \r\t\0\ufeff', "\n", '","']), max_size=25).map("".join)


@quick
@given(st.lists(st.tuples(CELLS.filter(lambda cell: "\n" not in cell), st.text('ab" \n', max_size=5))))
def test_what_the_standard_library_writes_is_read_back(rows):
    text = io.StringIO()
    csv.writer(text).writerows([("user", "other", "key"), *((user, "", key) for user, key in rows)])
    expected = [(user.strip(), key.strip() or None) for user, key in rows if user.strip()]
    assert posted(text.getvalue(), USER_AND_KEY).rows == expected


@quick
@given(JUNK, st.integers(1, 30))
def test_neither_arrow_nor_the_place_of_a_cut_changes_a_row(tmp_path_factory, junk, size):
    path = tmp_path_factory.getbasetemp() / "junk.csv"
    path.write_bytes(f"user,key\nu,k\n{junk}".encode())
    whole = read(file_pieces(path, USER_AND_KEY))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_format, "PIECE_BYTES", size)
        assert read(file_pieces(path, USER_AND_KEY)).fates == whole.fates
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_format, "_FEW_LINES", 0)
        assert read(file_pieces(path, USER_AND_KEY)) == whole
    assert sent(file_bodies(path, size), USER_AND_KEY).fates == whole.fates
