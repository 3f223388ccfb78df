import csv
import io
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp.errors import InputError
from stream_dp.ingest import streams
from stream_dp.ingest.formats import csv_records
from stream_dp.ingest.sources.inputs import field_names
from stream_dp.ingest.wanted import Fields
from tests.ingest.reading import FIELDS, NEW_YEAR, USER_AND_KEY, posted, read_file, sent

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

CLEAN = "user,time,key,value\nzoë,2024-01-01,€,1.5\nbob,2024-01-01,NA,NA\n"
ROWS = [("zoë", NEW_YEAR, "€", 1.5), ("bob", NEW_YEAR, "NA", None)]
SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\r\n", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line feed": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "title": "Usage, by user, in March\nsep=,\n,,,\n\n" + CLEAN,
    "blank lines": CLEAN.replace("\n", "\n\n \r\n,,\n"),
    "header's case": CLEAN.replace("user,time", " User , TIME"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "title with a quote": '"Usage\n' + CLEAN,
    "spaces and quotes": '"' + CLEAN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "unnamed column": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_is_read_and_sent_the_same_however_it_was_saved(form, tmp_path):
    path, content = tmp_path / "events", SAVED[form]
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    outcome = read_file(path, FIELDS)
    assert (outcome.rows, outcome.rejected) == (ROWS, 0)
    assert sent(path, max_bytes=40) == outcome
    assert [name.lower() for name in field_names(path)] == ["user", "time", "key", "value"]


def test_a_missing_column_names_the_file_the_field_and_the_near_name(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("Report\n" + CLEAN.replace("value", "valeu"))
    with pytest.raises(InputError, match=r"events\.csv.*'value'.*did you mean 'valeu'"):
        read_file(path, FIELDS)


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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32", "gb18030"])
def test_another_encoding_is_read_only_if_the_stream_or_the_request_names_it(encoding, tmp_path):
    (path := tmp_path / "events.csv").write_bytes(CLEAN.encode(encoding))
    named = replace(FIELDS, encoding=encoding)
    assert read_file(path, named).rows == sent(path, named).rows == ROWS
    assert posted(path.read_bytes(), replace(FIELDS, encoding="cp1251"), f"text/csv; charset={encoding}").rows == ROWS
    try:
        [(_, _, message)] = read_file(path).errors
    except InputError as error:
        message = str(error)
    assert "stream.encoding" in message


def test_a_bad_byte_spoils_only_its_own_cell():
    body = "user,key,note\nJosé,k,fine\nJosé,k,cut".encode() + b"\xc3\nJos\xe9,k,\nann,\0,x\nbob,k,\0\n"
    outcome = posted(body, USER_AND_KEY)
    assert outcome.rows == [("José", "k"), ("José", "k"), ("bob", "k")]
    assert [(line, field) for line, field, _ in outcome.errors] == [(4, "user"), (5, "key")]


@pytest.mark.parametrize(
    ("rows", "line"),
    [('a,"open\nb,x\n', 3), ('a,"open\nb,"x"\n', 3), ('a,"1\n2"\nb,"say \\"hi\\" now"\n', 5), ('a,""x\n', 3)],
)
def test_quoting_that_no_correct_writer_makes_refuses_the_input(rows, line):
    with pytest.raises(InputError, match=rf"line {line}: a quote is not closed.*stream\.quoting"):
        posted(f"user,key\nu,k\n{rows}", USER_AND_KEY)


def test_a_quote_inside_an_unquoted_cell_is_text():
    assert posted('user,key\na,5" disk\nb,"x"\nc,3"\n', USER_AND_KEY).rows == [
        ("a", '5" disk'),
        ("b", "x"),
        ("c", '3"'),
    ]


def test_rows_inside_a_quoted_cell_are_that_cell():
    pasted = "pasted:\r\n" + "x,k\n" * 300
    outcome = posted(f'note,user,key\n"{pasted}",a,"one\r\n""two"""\n,b,x\n', USER_AND_KEY)
    assert outcome.fates == ([("a", 'one\r\n"two"'), ("b", "x")], [2, 305], 0, 0, 0)


def test_a_header_may_span_lines():
    assert posted('user,"a long\ntitle",key\na,,k\n', USER_AND_KEY).fates == ([("a", "k")], [3], 0, 0, 0)


def test_a_user_cannot_open_a_quote_in_a_web_servers_log():
    log = '#Fields: user key\nmallory "a\nann k\nmallory b"\nbob "two words"\n'
    assert posted(log, USER_AND_KEY).rows == [("mallory", '"a'), ("ann", "k"), ("mallory", 'b"'), ("bob", "two words")]


def test_a_row_with_too_few_or_too_many_cells_is_rejected():
    outcome = posted("user,key\na\n\nb,1,5\n" + "c,x\n" * 40, USER_AND_KEY)
    assert outcome.rows == [("c", "x")] * 40
    assert [line for line, _, _ in outcome.errors] == [2, 4]


def read_in_chunks(path, size, fields=USER_AND_KEY, longest=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "PIECE_BYTES", size)
        patch.setattr(csv_records, "MAX_LINE", longest or csv_records.MAX_LINE)
        try:
            return read_file(path, fields).fates
        except InputError as error:
            return str(error)


CELLS = st.text('ab,;" \\\r\n\ufeff', max_size=12)
JUNK = st.lists(st.sampled_from([*'ab,,"" \r\t\0\ufeff\\', "\n", '","', '\n"']), max_size=25).map("".join)
WRITERS = {"double": {}, "backslash": {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL}}


@quick
@given(st.lists(st.tuples(CELLS, CELLS, CELLS)), st.sampled_from(list(WRITERS)), st.integers(1, 40))
def test_what_the_standard_library_writes_is_read_back_unless_it_is_too_long(tmp_path_factory, rows, quoting, size):
    def written(row):
        csv.writer(text := io.StringIO(), **WRITERS[quoting]).writerow(row)
        return text.getvalue().encode()

    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(b"user,other,key\n" + b"".join(map(written, rows)))
    longest = 20 if quoting == "double" else None
    short = [row for row in rows if not longest or len(written(row)) - 2 <= longest]
    found, _, _, _, rejected = read_in_chunks(path, size, replace(USER_AND_KEY, quoting=quoting), longest)
    assert found == [(user.strip(), key.strip() or None) for user, _, key in short if user.strip()]
    assert rejected == len(rows) - len(short)


@settings(quick, max_examples=400)
@given(JUNK, st.integers(1, 30), st.sampled_from(["double", "backslash", "none"]), st.sampled_from([None, 6]))
def test_the_place_of_a_cut_changes_no_row_and_no_refusal(tmp_path_factory, junk, size, quoting, longest):
    path, fields = tmp_path_factory.getbasetemp() / "junk.csv", replace(USER_AND_KEY, quoting=quoting)
    path.write_bytes(f"user,key\nu,k\n{junk}".encode())
    assert read_in_chunks(path, size, fields, longest) == read_in_chunks(path, 1000, fields, longest)
