from tests.remote_fixtures import s3  # noqa: F401
