import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrpipe.errors import ReadError
from mrpipe.io.formats.text import read_text
from tests.io.helpers import saved


def test_adding_a_file_or_appending_to_one_moves_no_earlier_cut():
    before = list(map(str, read_text(saved("d/b", "x\n" * 400_000)).splits()))
    assert before[:2] == [
        "d/b up to position 65,536",
        "d/b from position 65,536 up to position 131,072",
    ]
    saved("d/a", "x\n")
    saved("d/b", "x\n" * 30_000_000)
    after = read_text("d").splits()
    assert list(map(str, after[: len(before)])) == ["d/a", *before[:-1]]
    assert max(split.size for split in after) == 4 * 2**20


@given(st.text("a😀\r\n", max_size=30), st.integers(1, 40), st.integers(1, 40))
def test_a_divided_split_has_the_same_records(text, size, pieces):
    for split in read_text(saved("a", text), split_bytes=size).splits():
        parts = split.divide(pieces)
        assert [record for part in parts for record in part.read(None)] == list(split.read(None))
        assert sum(part.size for part in parts) == split.size


def test_a_small_file_divides_into_single_lines_but_a_batch_is_never_cut():
    [split] = read_text(saved("a", "slow\n" * 10_000)).splits()
    assert {len(list(part.read(None))) for part in split.divide(10_000)[:50]} == {1}
    [split] = read_text("a").batches().splits()
    assert [list(part.read(None)) for part in split.divide(99)] == [[b] for b in split.read(None)]


@pytest.mark.parametrize(("name", "encoding"), [("a.gz", "utf-8"), ("a", "utf-16")])
def test_a_small_file_that_cannot_be_cut_is_still_divided(name, encoding):
    data = "".join(f"é{number}\r\n" for number in range(100)).encode(encoding)
    source = read_text(saved(name, gzip.compress(data) if "." in name else data), encoding=encoding)
    [split] = source.splits()
    parts = [list(part.read(None)) for part in split.divide(10)]
    assert [record for part in parts for record in part] == list(source)
    assert max(map(len, parts)) <= 12


def test_a_damaged_file_raises_when_it_is_read_and_not_when_it_is_divided():
    [split] = read_text(saved("a.gz", "plain")).splits()
    [part] = split.divide(4)
    with pytest.raises(ReadError, match="gzip"):
        list(part.read(None))
