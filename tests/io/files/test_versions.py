import gzip
import os
from pathlib import Path

import pytest

from mrpipe import ReadError, map_values, read_csv, read_files, read_jsonl, read_text, to_jsonl
from tests.io.helpers import saved

SIZES = pytest.mark.parametrize("count", [10, 100_000])


def read_all(splits):
    return [value for split in splits for _, value in split.read(None)]


def by_rename(data):
    os.replace(saved("new", data), "a")


@SIZES
@pytest.mark.parametrize("read", [read_text, read_jsonl, read_csv, read_files])
@pytest.mark.parametrize("more", [-1, 0, 1])
@pytest.mark.parametrize(
    "replace", [by_rename, lambda data: saved("a", data)], ids=["rename", "write"]
)
def test_a_file_that_is_replaced_after_it_was_listed_is_an_error(count, read, more, replace):
    splits = read(saved("a", "111\n" * count)).splits()
    replace("222\n" * (count + more))
    with pytest.raises(ReadError, match="a was replaced"):
        read_all(splits[-1:])


def test_one_changed_byte_is_noticed_in_the_middle_of_a_reading():
    saved("a", "old\n" * 100_000)
    os.utime("a", (0, 0))
    records = iter(read_text("a"))
    next(records)
    with open("a", "r+b") as file:
        file.seek(333_332)
        file.write(b"new")
    with pytest.raises(ReadError, match="a was replaced"):
        list(records)


@SIZES
def test_a_file_that_is_removed_is_an_error(count):
    splits = read_text(saved("a", "x\n" * count)).splits()
    os.remove("a")
    with pytest.raises(ReadError, match="removed"):
        read_all(splits)


@SIZES
@pytest.mark.parametrize(("name", "pack"), [("a", bytes), ("a.gz", gzip.compress)])
def test_a_log_that_grows_is_read_up_to_its_size_at_the_start(count, name, pack):
    expected, records = list(map(str, range(count))), []
    for split in read_text(saved(name, pack("\n".join([*expected, ""]).encode()))).splits():
        with open(name, "ab") as log:
            log.write(pack(b"later\n"))
        records += read_all([split])
    assert records == expected


def test_a_run_whose_input_is_replaced_fails_on_every_executor(executor):
    path = Path(saved("a", "first\n" + "old\n" * 100_000)).absolute()

    def replacing(line):
        if line == "first":
            path.write_text("first\n" + "new\n" * 100_000)
        return line

    try:
        result = map_values(replacing).run(read_text(path), executor=executor).result
    except ReadError as error:
        assert "was replaced" in str(error)
    else:
        assert list(result.values()) == ["first"] + ["old"] * 100_000


@pytest.mark.parametrize("remote", [False, True])
def test_a_result_that_mrpipe_overwrites_is_not_blended(remote, request):
    out = f"{request.getfixturevalue('s3').bucket()}/out" if remote else "out"
    map_values(str).run(dict.fromkeys(range(50), "old"), into=to_jsonl(out))
    splits = read_text(out).splits()
    map_values(str).run(dict.fromkeys(range(50), "new"), into=to_jsonl(out, overwrite=True))
    with pytest.raises(ReadError, match="was replaced"):
        read_all(splits)
