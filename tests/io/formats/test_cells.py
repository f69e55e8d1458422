from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from mrpipe.io.formats.csv.cells import Unreadable, convert


def read(cell, kind):
    [value] = convert([cell], kind, frozenset(["", "na", "-999"]))
    return value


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
        ("False", bool, False),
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
        ("1,234", float, "two readings, 1234 and 1.234"),
        ("1,234", int, "two readings"),
        ("1.000", int, "two readings"),
        ("1.234,5", float, "point is always the decimal mark"),
        ("1.5", int, "not a whole number"),
        ("1.23E+15", int, "not a whole number"),
        ("2021_03", int, "not a number"),
        ("1,23,4", float, "not a number"),
        ("n/a", float, "missing="),
        ("maybe", bool, "not true or false"),
        ("03/04/2021", date, "two readings, 2021-03-04 and 2021-04-03"),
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
    with pytest.raises(Unreadable, match=cause):
        read(cell, kind)
