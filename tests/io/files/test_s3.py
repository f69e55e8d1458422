import pytest

from mrpipe import ReadError, folds, mapreducer, read_csv, read_files, read_text
from mrpipe.io.files.places import place
from tests.io.helpers import by_splits, values


def put(s3, bucket, objects):
    for key, text in objects.items():
        s3.fs.call_s3("put_object", Bucket=bucket[len("s3://") :], Key=key, Body=text.encode())


def test_making_a_folder_never_makes_a_bucket(s3):
    place(f"{s3.bucket()}/a/b", s3.options).make_folder()
    with pytest.raises(FileNotFoundError, match="bucket 'mistyped' does not exist"):
        place("s3://mistyped/a").make_folder()
    assert not s3.fs.exists("mistyped")


def test_workers_read_with_the_storage_options(s3, executor):
    put(s3, bucket := s3.bucket(), {"a": "x\ny\nx\n"})
    source = read_text(bucket, storage_options=s3.options, split_bytes=4)
    count = mapreducer(lambda _, line: [(line, 1)], folds.sum)
    assert count.run(source, executor=executor).result == {"x": 2, "y": 1}


@pytest.mark.parametrize("pattern", ["d", "d/*/*.txt", "d/**/*.txt", "*/*"])
def test_each_reading_sees_what_another_client_has_added(s3, pattern):
    put(s3, bucket := s3.bucket(), {"d/1/a.txt": "a"})
    source = read_files(f"{bucket}/{pattern}")
    assert dict(source) == {f"{bucket}/d/1/a.txt": "a"}
    put(s3, bucket, {"d/1/a.txt": "A", "d/1/b.txt": "b", "d/2/c.txt": "c"})
    assert list(dict(source).values()) == ["A", "b", "c"]


@pytest.mark.parametrize("pattern", ["", "/d", "/d/", "/d/*", "/d/**/*.txt"])
def test_double_slashes_and_empty_objects_named_as_folders_hide_no_file(s3, pattern):
    files = {key: key for key in ["d//a.txt", "d//x/b.txt", "d/e///c.txt", "d/e/d.txt"]}
    markers = dict.fromkeys(["d", "d/", "d/e", "d/e/", "d/f/", "d/e_$folder$"], "")
    put(s3, bucket := s3.bucket(), files | markers)
    assert list(read_files(bucket + pattern)) == [(f"{bucket}/{key}", key) for key in files]


@pytest.mark.parametrize(
    "new", ["new\n" * 50_000, "new\n", None], ids=["same size", "short", "gone"]
)
def test_an_object_that_is_replaced_during_a_run_is_an_error(s3, new):
    put(s3, bucket := s3.bucket(), {"a": "old\n" * 50_000})
    first, *_, last = read_text(f"{bucket}/a").splits()
    assert {line for _, line in first.read(None)} == {"old"}
    put(s3, bucket, {"a": new}) if new else s3.fs.rm_file(f"{bucket}/a")
    with pytest.raises(ReadError, match="was replaced"):
        list(last.read(None))


@pytest.mark.parametrize(("read", "most"), [(read_text, 1.2), (read_csv, 2.2)])
def test_little_is_fetched_beyond_the_objects_size(s3, read, most):
    text = "a,b\n" + f'1,"{"x" * 195}"\n' * 25_000
    put(s3, bucket := s3.bucket(), {"a.csv": text})
    fetched = []

    def count(parsed, **_):
        fetched.append(parsed["ContentLength"])

    events = place(bucket).fs.s3.meta.events
    events.register("after-call.s3.GetObject", count)
    try:
        assert len(by_splits(read(f"{bucket}/a.csv"))) >= 25_000
    finally:
        events.unregister("after-call.s3.GetObject", count)
    assert len(text) <= sum(fetched) <= most * len(text)


def test_an_empty_object_is_an_empty_file(s3):
    put(s3, bucket := s3.bucket(), {"a": ""})
    assert values(read_files(bucket)) == values(read_files(f"{bucket}/a")) == [""]
