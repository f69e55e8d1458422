import pytest

from mrpipe.io.files.places import place


def test_making_a_folder_never_makes_a_bucket(s3):
    place(f"{s3.bucket()}/a/b", s3.options).make_folder()
    with pytest.raises(FileNotFoundError, match="bucket 'mistyped' does not exist"):
        place("s3://mistyped/a").make_folder()
    assert not s3.fs.exists("mistyped")
