from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrpipe import ParseError, read_csv
from mrpipe.io.formats.csv.cells import Column, read_cell, read_column
from tests.io.helpers import saved, values


def read(cell, kind):
    source = read_csv(saved("a", f'x,y\n"{cell}",z\n'), {"x": kind}, missing=["", "na", "-999"])
    [row] = values(source)
    return row["x"]


@pytest.mark.parametrize(
    ("cell", "kind", "expected"),
    [
        (" 12 ", int, 12),
        ("12.0", int, 12),
        ("1,234,567", int, 1234567),
        ("12,34,567", int, 1234567),
        ("1\u202f234", int, 1234),
        ("-999", int, None),
        ("1.234", float, 1.234),
        ("0,125", float, 0.125),
        ("1234,567", float, 1234.567),
        ("\u22121,5e3", float, -1500.0),
        ("1'234.50", Decimal, Decimal("1234.50")),
        ("1.234,5", float, 1234.5),
        ("(1,234.50)", float, -1234.5),
        ("12-", int, -12),
        ("False", bool, False),
        ("t", bool, True),
        ("04/04/2021", date, date(2021, 4, 4)),
        ("2021/3/4", date, date(2021, 3, 4)),
        ("Thursday, March 4th, 2021", date, date(2021, 3, 4)),
        ("04-MAR-2021 00:00", date, date(2021, 3, 4)),
        ("2021-03-04", datetime, datetime(2021, 3, 4)),
        ("3/14/2021 12:05 AM", datetime, datetime(2021, 3, 14, 0, 5)),
        ("14.3.2021 1:05:06,5 pm", datetime, datetime(2021, 3, 14, 13, 5, 6, 500_000)),
        ("20210304T100005.5+0300", datetime, datetime(2021, 3, 4, 7, 0, 5, 500000, tzinfo=UTC)),
        ("2021-03-04 10:00:00+00:19:32", datetime, datetime(2021, 3, 4, 9, 40, 28, tzinfo=UTC)),
        ("2021-03-04T10", datetime, datetime(2021, 3, 4, 10)),
        ("2021-03-04 10:00 UTC+3", datetime, datetime(2021, 3, 4, 7, tzinfo=UTC)),
        ("Thu, 04 Mar 2021 10:00:00 -0130", datetime, datetime(2021, 3, 4, 11, 30, tzinfo=UTC)),
        ("Na", str.upper, None),
        ("x", str.upper, "X"),
    ],
)
def test_a_cell_with_one_reading_is_read(cell, kind, expected):
    value = read(cell, kind)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("cell", "kind", "cause"),
    [
        ("1,234", float, "two readings, 1234 and 1.234.*decimal="),
        ("1,234", int, "two readings"),
        ("1.000", int, "two readings"),
        ("1.5", int, "not a whole number"),
        ("1.23E+15", int, "not a whole number"),
        ("2021_03", int, "not a number"),
        ("1,23,4", float, "not a number"),
        ("n/a", float, "missing="),
        ("maybe", bool, "not true or false"),
        ("03/04/2021", date, "two readings, 2021-04-03 and 2021-03-04.*dates="),
        ("13-Mar-21", date, "four-digit year"),
        ("30/02/2021", date, "not a day"),
        ("March 2021", date, "not a date"),
        ("1610101012345", datetime, "not a date"),
        ("2021-03-04 10.30", datetime, "10:30"),
        ("2021-03-04 10-15", datetime, "10:30"),
        ("2021-03-04T10:30.5", datetime, "10:30"),
        ("2021-03-04 2021", datetime, "10:30"),
        ("2021-03-04 10:30+05:75", datetime, "offset"),
        ("2021-03-04 10:00 EST", datetime, "offset"),
        ("2021-03-04 25:00", datetime, "not a time"),
        ("2021-03-04 10:00", date, "time of day"),
        ("x", lambda cell: next(iter(())), "StopIteration"),
    ],
)
def test_any_other_cell_is_an_error_with_its_cause(cell, kind, cause):
    with pytest.raises(ParseError, match=cause):
        read(cell, kind)


def spelled(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=5).map("".join)


BLANKS = st.sampled_from(["", "NA", " na", "-999", ".", ",", "NaN", "n"])
NUMBERS = spelled(*"10.,-e_s \n\u0663", "12", "200", ".0", ".200", ",200", "nan", "inf")
DAYS = st.sampled_from(["2021-03-04", "2021-02-30", "20210304", "2021-W01-1", "03/04/2021"])
TIMES = spelled("T10", " 10:30", ":30", ".5", "12", "Z", "+05", "-05", ":75", "75", " ", "\n")
KINDS = [
    *((kind, NUMBERS) for kind in (int, float, Decimal)),
    *((kind, DAYS | st.tuples(DAYS, TIMES).map("".join)) for kind in (date, datetime)),
    (bool, spelled("true", "N", "0", " ")),
]


@pytest.mark.parametrize(("kind", "cell"), KINDS, ids=[kind.__name__ for kind, _ in KINDS])
@settings(max_examples=200)
@given(
    data=st.data(),
    missing=st.sampled_from([("", "na"), (), (".",), ("", "-999", "nan", "n", "2021-03-04")]),
    mark=st.sampled_from([".", ",", "assumed", "unknown"]),
    order=st.sampled_from(["mdy", "day first", "unknown"]),
)
def test_a_column_read_at_once_equals_its_cells_read_one_by_one(
    kind, cell, data, missing, mark, order
):
    cells = data.draw(st.lists(cell | BLANKS, max_size=4))
    column = Column(kind, frozenset(missing), lambda: mark, lambda: order)

    def strictly(cell):
        try:
            return repr(read_cell(cell, column))
        except (ValueError, ArithmeticError):
            return "refused"

    found, causes = read_column(cells, column)
    quickly = ["refused" if index in causes else repr(value) for index, value in enumerate(found)]
    assert quickly == list(map(strictly, cells))
