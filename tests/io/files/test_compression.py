import bz2
import gzip
import importlib
import io
import lzma
import tarfile
import zipfile
from pathlib import Path

import lz4.frame
import pytest

from mrpipe.errors import ReadError
from mrpipe.io.files.compression import CODECS, compressing
from mrpipe.io.formats.text import read_files, read_text
from tests.io.helpers import saved, values


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return buffer.getvalue()


zstd = importlib.import_module(CODECS["zstd"].module)
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd.compress,
    "lz4": lz4.frame.compress,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_of_two_members_gives_every_line_once(suffix):
    path = saved(f"a.{suffix}", PACKERS[suffix](b"a\nb") + PACKERS[suffix](b"c\nd\n"))
    assert values(read_text(path, split_bytes=1)) == ["a", "bc", "d"]


@pytest.mark.parametrize("suffix", [*PACKERS, "zip"])
def test_a_truncated_or_misnamed_archive_is_an_error_that_names_it(suffix):
    pack = PACKERS.get(suffix, lambda data: zipped(("a", data)))
    for data in pack(b"line\n" * 1000)[:-9], b"plain text, and enough of it\n", b"":
        with pytest.raises(ReadError, match=rf"a\.{suffix} cannot be decompressed"):
            list(read_text(saved(f"a.{suffix}", data)))


def test_each_member_of_a_zip_archive_is_a_file():
    saved("one.zip", zipped(("a.txt", "x"), ("__MACOSX/._a.txt", "junk")))
    saved("two.zip", zipped(("b", "z"), ("a", "y")))
    assert dict(read_files("*.zip")) == {"one.zip": "x", "two.zip/a": "y", "two.zip/b": "z"}


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd), ("lz4", lz4.frame)],
)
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


@pytest.mark.parametrize("codec", [name for name in CODECS if name != "zip"])
def test_what_is_written_in_pieces_is_read_back_by_suffix_or_by_name(codec):
    target = io.BytesIO()
    for data in b"a\n", b"", b"b\n":
        with compressing(target, codec) as stream:
            stream.write(data)
    assert values(read_text(saved("x" + CODECS[codec].suffix.upper(), target.getvalue()))) == [
        "a",
        "b",
    ]
    assert values(read_files(saved("x", target.getvalue()), compression=codec)) == ["a\nb\n"]


@pytest.mark.parametrize(
    ("suffix", "name"), [("snappy", "Snappy"), ("deflate", "deflate"), ("7z", "7-Zip")]
)
def test_a_compression_that_is_not_supported_is_refused_by_name(suffix, name):
    path = saved(f"a.txt.{suffix}", "text")
    with pytest.raises(ReadError, match=f"{name} compression"):
        list(read_text(path))
    assert values(read_text(path, compression=None)) == ["text"]


def test_a_compressed_member_of_a_zip_archive_is_decompressed():
    path = saved("a.zip", zipped(("a.gz", gzip.compress(b"x\n")), ("b", "y\n")))
    assert values(read_text(path)) == ["x", "y"]
    with pytest.raises(ReadError, match="within a zip archive"):
        list(read_text(saved("b.zip", zipped(("a.zip", Path(path).read_bytes())))))


def test_a_zstd_file_with_a_long_window_is_read():
    with zstd.open("a.zst", "wb", options={zstd.CompressionParameter.window_log: 28}) as stream:
        stream.write(b"x\n")
    assert values(read_text("a.zst")) == ["x"]


def test_hadoops_lz4_is_named_as_a_likely_cause():
    block = b"\x20a\n"  # Hadoop puts two lengths before a bare block, and writes no frame.
    saved("a.lz4", (2).to_bytes(4) + len(block).to_bytes(4) + block)
    with pytest.raises(ReadError, match=r"as lz4: .*Hadoop"):
        list(read_text("a.lz4"))
