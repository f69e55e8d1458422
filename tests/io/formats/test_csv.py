import csv
import gzip
import io
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrpipe.errors import ParseError, ReadError, UsageError
from mrpipe.io.files import lines
from mrpipe.io.formats.csv.headers import find_layout
from mrpipe.io.formats.csv.reader import read_csv
from tests.io.helpers import by_splits, saved, table_rows, values

COLUMNS = {"name": str, "cost": float, "day": date}
CLEAN = [
    {"name": "tea", "cost": 1234.5, "day": date(2021, 3, 14)},
    {"name": "a,b", "cost": None, "day": date(2021, 11, 25)},
]
SAVED_AS = {
    "clean": 'name,cost,day\ntea,1234.5,2021-03-14\n"a,b",,2021-11-25\n',
    "windows": '\ufeff"name",cost,day\r\ntea,1234.5,3/14/2021\r\n"a,b",NA,11/25/2021',
    "old mac": 'name,cost,day\rtea,1234.5,2021-03-14\r"a,b",,2021-11-25\r',
    "european": "Name;COST ;Day\ntea;1 234,5;14.03.2021\na,b;;25.11.2021\n",
    "tabs": "day\tname\tnote\tcost\n14 Mar 2021\ttea\t\t1,234.5\n25 November 2021\ta,b\tx\t\n",
    "title": 'Best, "of\n\nall" 5"\nname|cost|day\ntea|1234.5|2021/03/14\na,b||2021/11/25\n',
    "empty rows": ";;\n\nname;cost;day\n;;\ntea;1234.5;20210314\n \na,b;;20211125\n\n",
    "spare column": 'name,cost,day,\ntea,1234.5,2021-03-14,\n"a,b",,2021-11-25,\n',
    "spaces": 'cost, name, day\n1234.5, tea, 2021-03-14\n, "a,b", 2021-11-25\n',
    "some spaces": 'cost, name, day\n1234.5, tea, 2021-03-14\n,"a,b", 2021-11-25\n',
    "excel hint": "sep=~\nname~cost~day\ntea~1234.5~2021-03-14\na,b~~2021-11-25\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(form):
    source = read_csv(saved("a.csv", SAVED_AS[form]), COLUMNS)
    assert values(source) == table_rows(source.batches()) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_compressed_file_in_another_encoding_gives_the_clean_result(encoding):
    saved("a.csv.gz", gzip.compress(SAVED_AS["european"].encode(encoding)))
    assert values(read_csv("a.csv.gz", COLUMNS, encoding=encoding)) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32-be", "shift_jis", "cp037"])
@pytest.mark.parametrize("form", ["title", "empty rows", "excel hint"])
def test_rows_above_the_header_are_passed_over_in_any_encoding(form, encoding):
    expected = list(read_csv(saved("a.csv", SAVED_AS[form]), COLUMNS))
    saved("a.csv", SAVED_AS[form].encode(encoding))
    assert by_splits(read_csv("a.csv", COLUMNS, encoding=encoding)) == expected


def test_a_title_that_grows_as_utf8_costs_no_row():
    text = "表" * 20 + "\na,b\n" + "".join(f"{n},x\n" for n in range(20))
    source = read_csv(saved("a", text.encode("shift_jis")), ["a", "b"], encoding="shift_jis")
    assert values(source) == [{"a": str(n), "b": "x"} for n in range(20)]


@pytest.mark.parametrize("columns", [None, {"x": str, "y": str}, ["x", "y"]])
def test_strings_are_untouched(columns):
    cells = ["007", "NA", "1e3", "true", "", " x "]
    source = read_csv(saved("a", "x,y\n" + "".join(f"{cell},.\n" for cell in cells)), columns)
    assert values(source) == table_rows(source.batches()) == [{"x": c, "y": "."} for c in cells]


def test_a_huge_field_of_row_like_lines_is_intact_and_the_csv_limit_is_untouched():
    field = '1,"two"\r\n' * 250_000
    quoted = field.replace('"', '""')
    source = read_csv(saved("a", f'a,b\r\n1,"{quoted}"\r\n2,x\r\n'))
    expected = [{"a": "1", "b": field}, {"a": "2", "b": "x"}]
    assert values(source) == table_rows(source.batches()) == expected
    assert csv.field_size_limit() == 131_072


def test_a_file_that_is_mostly_quoted_line_breaks_is_still_cut_evenly():
    source = read_csv(saved("a", "a,b\n" + ('1,"' + "x,y\n" * 20 + '"\n') * 320))
    sizes = [part.size for split in source.splits() for part in split.divide(16)]
    assert len(sizes) >= 16
    assert max(sizes) < 1.2 * sum(sizes) / 16


def outcome(read):
    """The rows, the rejected keys and the error of one reading."""
    seen = []
    try:
        for record in read(lambda key, error: seen.append((key, str(error)))):
            seen.append(record)
    except ReadError as error:
        seen.append(str(error))
    return seen


@given(
    st.lists(st.sampled_from(['"', '""', ",", ", ", "\n", "\r\n", "\r", "é", '"\n', ',"'])),
    st.sampled_from(["a,b\n", "a, b\n" + "1, 2\n" * 20]),
    st.integers(1, 12),
    st.integers(1, 12),
)
def test_any_quoting_reads_the_same_wherever_it_is_cut(pieces, head, size, block):
    saved("a", head + "".join(pieces))

    def read(size):
        splits = read_csv("a", ["a", "b"], split_bytes=size).splits()
        return outcome(lambda reject: (r for split in splits for r in split.read(reject)))

    whole = read(10**6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK", block)
        assert read(size) == whole


@given(
    st.lists(st.lists(st.text('x😀",;|\t \r\n', max_size=6), min_size=2, max_size=2)),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.integers(1, 20),
)
def test_what_the_csv_module_writes_is_read_back(rows, delimiter, quoting, size):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["a", "b"], *rows])
    expected = [{"a": a, "b": b} for a, b in rows if (a + b).strip()]
    assert values(read_csv(saved("a", text.getvalue()), split_bytes=size)) == expected


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ('a,b\n1,2\n3,"x\n4,5\n', None, "a.csv, line 3: a quote .* never closes"),
        ('a,b\n1,"x\n2,"y"\n', None, "a.csv, line 2: a quote .* not closed"),
        ('a,"b\n1,2\n', None, "a.csv, line 1: a quote"),
        ("a,b,a\n1,2,3\n", None, "line 1: .*'a' more than once"),
        ("A,b, a\n1,2,3\n", ["a"], "line 1: .*'a' more than once"),
        ("Title\na,b\n1,2\n", ["a", "c"], r"line 2: no header .* has 'c'.*\('a', 'b'\)"),
        ("Title\na;b\n1;2\n", None, "line 1: .*title.*columns="),
        ("Title\na;b\n1;2\nThe end\n", None, "line 1: .*title"),
        ("Sales\nday;sales\n1;2\n", ["sales"], "line 1: .*title"),
        ("Title,,\na,b,c\n1,2,3\n", None, "title.*columns="),
        ("a;b,c\n1;2,5\n", None, "could be ',' or ';'. Pass delimiter="),
        ("a,b\n1,2\n".encode("utf-16-le"), None, "encoding="),
        ("a,b\n1,2\n".encode("utf-16"), None, "encoding="),
    ],
)
def test_a_broken_or_ambiguous_file_is_an_error_that_names_the_cause(text, columns, message):
    with pytest.raises((ReadError, ParseError), match=message):
        by_splits(read_csv(saved("a.csv", text), columns))


def test_the_rows_settle_a_header_that_shows_two_delimiters():
    assert values(read_csv(saved("a", "x;cost, net\na;2\n"))) == [{"x": "a", "cost, net": "2"}]
    assert values(read_csv(saved("a", 'x,"a;b"\n'))) == []


def test_files_may_order_their_columns_differently():
    paths = [saved("a", "x,y\n1,2\n"), saved("b", ""), saved("c", "y;x\n4;3\n")]
    assert values(read_csv(paths, {"x": int, "y": int})) == [{"x": 1, "y": 2}, {"x": 3, "y": 4}]
    assert values(read_csv(paths)) == [{"x": "1", "y": "2"}, {"y": "4", "x": "3"}]


def test_header_names_the_columns_of_a_file_that_has_none():
    source = read_csv(saved("a", "Rome, GA;1.5\nOslo;2\n"), {"T": float}, header=["city", "t"])
    assert values(source) == [{"T": 1.5}, {"T": 2.0}]


def test_bad_rows_are_rejected_in_order_with_line_and_column():
    saved("a", 'x,y\n"1\n",2\n3\n4,five\n6,7,8\n9,10\n')
    [split] = read_csv("a", {"y": int}, split_bytes=100).splits()
    assert [
        found if isinstance(found, dict) else found.split(":")[0]
        for _, found in outcome(split.read)
    ] == [
        {"y": 2},
        "a, line 4, column 2",
        "a, line 5, column 'y'",
        "a, line 6, column 3",
        {"y": 10},
    ]


def test_batches_ignore_split_bytes_and_keep_a_columns_type_when_it_is_all_missing():
    saved("a", "n,at,note\n" + "".join(f'{n},,"x\ny"\n' for n in range(6000)))
    columns = {"n": int, "at": datetime}
    batches = list(read_csv("a", columns).batches())
    assert len(batches) > 3
    assert str(batches[0][1]["at"].type) == "timestamp[us]"
    for size in 1, 40_000:
        assert by_splits(read_csv("a", columns, split_bytes=size).batches()) == batches


def test_pandas_batches_keep_large_whole_numbers_beside_missing_ones():
    source = read_csv(saved("a", f"n,m\n{2**62 + 1},x\nNA,y\n"), {"n": int})
    [(_, frame)] = source.batches("pandas")
    assert frame.to_dict("records") == values(source) == [{"n": 2**62 + 1}, {"n": None}]


@pytest.mark.parametrize(
    ("cells", "kind"), [(f"1\n{2**70}", int), ("2021-03-04 10:00\n2021-03-04 10:00Z", datetime)]
)
def test_a_batch_that_would_change_a_value_is_an_error(cells, kind):
    with pytest.raises(ReadError, match=r"a, line 2: .*column 'x'"):
        list(read_csv(saved("a", f"x\n{cells}\n"), {"x": kind}).batches())


@pytest.mark.parametrize(
    "options",
    [
        {"columns": "x"},
        {"columns": {"x": "int"}},
        {"header": True},
        {"header": ["x", "x"]},
        {"header": ["x"], "columns": ["y"]},
        {"delimiter": "\\t"},
        {"missing": -999},
        {"missing": None},
    ],
)
def test_a_bad_argument_is_refused(options):
    with pytest.raises(UsageError):
        read_csv(saved("a", "x\n"), **options)


def test_the_search_for_a_header_leaves_most_long_lines_unread():
    row = "1," + "x" * 500_000 + "\n"
    numbered = iter([(0, "a,b\n"), *((4 + n * len(row), row) for n in range(100))])
    assert find_layout(numbered, ["b"], None, None).positions == {"b": 1}
    assert len(list(numbered)) > 90
