import bz2
import gzip
import io
import lzma
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrpipe.errors import ReadError, UsageError
from mrpipe.io.files import lines
from mrpipe.io.formats.text import read_files, read_text
from tests.io.helpers import by_splits, saved, values

AWKWARD = "\ufeffa😀\r\n\r\nb\x0cc\u2028d\n\ne\rf\r\r\n😀😀".encode()


def test_a_split_edge_on_every_byte_gives_the_same_lines_and_keys():
    saved("a.txt", AWKWARD)
    texts = ["a😀", "", "b\x0cc\u2028d", "", "e", "f", "", "😀😀"]
    expected = [(("a.txt", at), text) for at, text in zip([0, 10, 12, 20, 21, 23, 25, 27], texts)]
    assert list(read_text("a.txt")) == expected
    for size in range(1, len(AWKWARD) + 2):
        assert by_splits(read_text("a.txt", split_bytes=size)) == expected


@given(st.text("a😀\r\n\x85", max_size=30), st.integers(1, 9), st.integers(1, 9))
def test_lines_are_those_of_open_wherever_splits_and_blocks_end(text, size, block):
    saved("a.txt", text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK", block)
        source = read_text("a.txt", split_bytes=size)
        assert values(source) == [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
        counter = lines.LineCounter(source.splits()[0].span.file, "utf-8")
        for number, ((_, offset), line) in enumerate(source, 1):
            assert text.encode()[offset:].startswith(line.encode())
            assert counter.line_at(offset) == number


def test_an_empty_file_has_no_records_and_a_long_line_is_one():
    paths = [saved("a", ""), saved("b", "x" * 200_000 + "\ny"), saved("c", "\ufeff")]
    assert values(read_text(paths, split_bytes=1000)) == ["x" * 200_000, "y"]


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "LONGEST", 100_000)
    assert values(read_text(saved("a", "x" * 100_000 + "\r\n"))) == ["x" * 100_000]
    with pytest.raises(ReadError, match="a, byte 2: the line is longer"):
        by_splits(read_text(saved("a", "a\n" + "x" * 100_001 + "\n")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_lines_before_one_past_the_limit_are_read_first(monkeypatch, encoding):
    monkeypatch.setattr(lines, "LONGEST", 100_000)
    records = iter(
        read_text(saved("a", ("a\r" + "x" * 300_000).encode(encoding)), encoding=encoding)
    )
    assert next(records) == (("a", 0), "a")
    with pytest.raises(ReadError, match="a, byte 2: the line is longer"):
        next(records)


def test_bad_bytes_name_the_file_the_offset_and_the_fix_after_the_good_lines():
    records = iter(read_text(saved("a.txt", b"ok\ncaf\xe9\n")))
    assert next(records) == (("a.txt", 0), "ok")
    with pytest.raises(ReadError, match=r"a.txt, line 2, byte 6: .*encoding="):
        next(records)
    with pytest.raises(ReadError, match=r"a.txt, byte 6: .*encoding="):
        list(read_files("a.txt"))


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1252", "café"),
        ("utf-8-sig", "é"),
        ("utf-16", "\u0a0d上"),
        ("utf-32-be", "😀"),
        ("shift_jis", "表"),
        ("iso2022_jp", "表"),
        ("cp037", "é"),
    ],
)
def test_other_encodings_give_the_right_lines(encoding, word):
    saved("a", f"{word}\r\nb\n{word}".encode(encoding))
    assert values(read_text("a", encoding=encoding, split_bytes=1)) == [word, "b", word]
    assert values(read_files("a", encoding=encoding)) == [f"{word}\r\nb\n{word}"]


def test_truncated_utf16_is_an_error():
    with pytest.raises(ReadError, match="a, byte 4"):
        list(read_text(saved("a", "ab".encode("utf-16")[:-1]), encoding="utf-16"))


@pytest.mark.parametrize("read", [read_text, read_files])
def test_the_byte_order_of_utf16_is_never_guessed(read):
    saved("a", "ab".encode("utf-16-be"))
    with pytest.raises(ReadError, match=r"a, byte 0: .*no BOM"):
        list(read("a", encoding="utf-16"))
    assert values(read("a", encoding="utf-16-be")) == ["ab"]


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return buffer.getvalue()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_of_two_members_gives_every_line_once(suffix):
    path = saved(f"a.{suffix}", PACKERS[suffix](b"a\nb") + PACKERS[suffix](b"c\nd\n"))
    assert values(read_text(path, split_bytes=1)) == ["a", "bc", "d"]


@pytest.mark.parametrize("suffix", [*PACKERS, "zip"])
def test_a_truncated_or_misnamed_archive_is_an_error_that_names_it(suffix):
    pack = PACKERS.get(suffix, lambda data: zipped(("a", data)))
    for data in pack(b"line\n" * 1000)[:-9], b"plain text, and enough of it\n":
        with pytest.raises(ReadError, match=rf"a\.{suffix} cannot be decompressed"):
            list(read_text(saved(f"a.{suffix}", data)))


def test_each_member_of_a_zip_archive_is_a_file():
    saved("one.zip", zipped(("a.txt", "x"), ("__MACOSX/._a.txt", "junk")))
    saved("two.zip", zipped(("b", "z"), ("a", "y")))
    assert dict(read_files("*.zip")) == {"one.zip": "x", "two.zip/a": "y", "two.zip/b": "z"}


def test_a_name_that_exists_is_not_a_glob():
    for name in "log[1].txt", "log1.txt", "d[1]/a.txt", "d1/a.txt":
        saved(name, name)
    assert values(read_text("log[1].txt")) == ["log[1].txt"]
    assert values(read_text("d[1]/*.txt")) == ["d[1]/a.txt"]


@pytest.mark.parametrize("paths", ["*.log", "absent", "no/such/*", "empty", [], ["a", "absent"]])
def test_a_path_that_matches_nothing_raises_at_once(paths):
    saved("a", "x")
    os.mkdir("empty")
    with pytest.raises(FileNotFoundError):
        read_text(paths)


@pytest.mark.parametrize("paths", ["d", "d/", "d/*", "d/**", Path("d")])
def test_a_folder_is_read_in_order_without_its_clutter(paths):
    for name in "b", "a", "_SUCCESS", ".DS_Store", "c/d", "__init__.py":
        saved(f"d/{name}", name)
    assert values(read_text(paths)) == ["__init__.py", "a", "b", "c/d"]


@pytest.mark.parametrize(
    "options", [{"split_bytes": 0}, {"split_bytes": "1MB"}, {"encoding": "hex"}, {"paths": 3}]
)
def test_a_bad_argument_is_refused(options):
    with pytest.raises(UsageError):
        read_text(**{"paths": saved("a", "x"), **options})


def test_splits_work_from_another_directory_and_keys_keep_the_given_path():
    shipped = pickle.dumps(read_text(saved("d/a", "x\n"), split_bytes=9).splits())
    os.chdir("d")
    assert [list(split.read(None)) for split in pickle.loads(shipped)] == [[(("d/a", 0), "x")]]


def test_each_reading_sees_the_files_as_they_are_then():
    saved("a.txt", "x")
    source = read_text("*.txt")
    saved("b.txt", "y")
    assert values(source) == ["x", "y"]


def test_a_file_that_shrinks_after_planning_is_an_error():
    splits = read_text(saved("a", "x\n" * 100)).splits()
    saved("a", "x\n")
    with pytest.raises(ReadError, match="truncated"):
        list(splits[-1].read(None))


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


def test_a_split_locates_a_record_by_its_line():
    split = read_text(saved("a.txt", "a\r\nb\rc\nd")).splits()[-1]
    assert split.locate(("a.txt", 7)) == "a.txt, line 4"


def test_batches_hold_the_lines_and_ignore_split_bytes():
    saved("a", "".join(f"line {number}\n" for number in range(9000)))
    batches = list(read_text("a").batches())
    assert len(batches) > 3
    assert [line for _, batch in batches for line in batch] == values(read_text("a"))
    for size in 1, 40_000, 10**9:
        assert by_splits(read_text("a", split_bytes=size).batches()) == batches


def test_urls_are_read_through_fsspec(tmp_path):
    root = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{root}/a": b"x\ny\n", f"{root}/b.gz": gzip.compress(b"z")})
    for paths in root, f"{root}/*":
        assert values(read_text(paths, split_bytes=1)) == ["x", "y", "z"]
    assert read_text(f"{root}/a").preview(1) == {(f"{root}/a", 0): "x"}


def test_local_text_json_and_csv_import_nothing_heavy():
    code = """if True:
        import sys, mrpipe
        for read in mrpipe.read_text, mrpipe.read_jsonl, mrpipe.read_csv:
            list(read("a"))
        print(*sys.modules)
    """
    saved("a", "1\n2\n")
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mrpipe.io.formats.text" in loaded
    assert not {"fsspec", "pyarrow", "pandas"} & set(loaded)


@pytest.mark.parametrize("root", ["", "memory://clutter/"])
def test_a_glob_enters_a_folder_of_clutter_only_if_it_names_it(root):
    for folder in "a", "_temporary", "__MACOSX", ".git":
        with fsspec.open(f"{root}.top/{folder}/x.txt", "wt") as file:
            file.write(folder)
    for pattern in "**/*.txt", "*/x.txt", "*/", "**":
        assert values(read_text(f"{root}.top/{pattern}")) == ["a"]
    assert values(read_text(f"{root}.top/_temporary/*")) == ["_temporary"]
    assert values(read_text(f"{root}.top/.*/*.txt")) == [".git"]


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_damaged_second_stream_is_not_taken_for_the_end(suffix, codec):
    first, second = codec.compress(b"one\n"), bytearray(codec.compress(b"two\n"))
    assert values(read_text(saved(f"a.{suffix}", first + second))) == ["one", "two"]
    second[1] ^= 255
    with pytest.raises(ReadError, match="cannot be decompressed"):
        list(read_text(saved(f"a.{suffix}", first + second)))


def test_a_zip_directory_is_not_parsed_for_each_member(monkeypatch):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for n in range(100):
            archive.writestr(f"{n:03}", str(n))
    parsed, real = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda stream: parsed.append(1) or real(stream))
    assert values(read_text("a.zip")) == list(map(str, range(100)))
    assert len(parsed) <= 3


def test_a_zip_archive_with_a_name_twice_is_refused():
    with zipfile.ZipFile("a.zip", "w") as archive, pytest.warns(UserWarning, match="Duplicate"):
        for text in "12":
            archive.writestr("x", text)
    with pytest.raises(ReadError, match="2 files named 'x'"):
        list(read_text("a.zip"))


def test_a_tar_archive_is_not_read_as_lines():
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.add(saved("x.txt", "one"))
    with pytest.raises(ReadError, match="Unpack it"):
        list(read_text("a.tar.gz"))


def test_zip_members_under_dot_and_dot_dot_are_data():
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in "../a", "./b", "./.hidden":
            archive.writestr(name, name)
    assert values(read_text("a.zip")) == ["../a", "./b"]


def test_two_readers_of_one_file_in_memory_keep_their_own_positions(tmp_path):
    url, numbers = f"memory://{tmp_path.name}/a", list(map(str, range(50_000)))
    fsspec.filesystem("memory").pipe(url, "\n".join(numbers).encode())
    source = read_text(url)
    assert [(a, b) for (_, a), (_, b) in zip(source, source)] == list(zip(numbers, numbers))
