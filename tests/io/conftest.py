import pytest

from tests.remote_fixtures import s3

__all__ = ["s3"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
