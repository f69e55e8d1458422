"""An S3 server on loopback: moto's, reached through s3fs."""

import os
import subprocess
import sys
from dataclasses import dataclass
from itertools import count

import fsspec
import pytest

from tests.scripts import eventually
from tests.servers import HOST, free_port, listening, running

# These are set on import, so that workers which start before the server have them too. No test can
# then reach AWS, or use the keys of whoever runs it.
_PORT_VARIABLE = f"MRPIPE_TEST_S3_PORT_{os.environ.get('PYTEST_XDIST_WORKER', '')}"
PORT = os.environ.setdefault(_PORT_VARIABLE, str(free_port()))  # A worker may import this too.
for variable in "AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3":
    os.environ.pop(variable, None)
os.environ.update(
    AWS_ENDPOINT_URL=f"http://{HOST}:{PORT}",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)

_numbers = count()


@dataclass
class S3:
    endpoint: str
    options: dict  # For `storage_options=`. A plain s3:// URL reaches the server without them too.
    fs: fsspec.AbstractFileSystem  # Another client, which shares no cached listings with mrpipe.

    def bucket(self):
        """Make a new, empty bucket and return its URL."""
        name = f"bucket-{next(_numbers)}"
        self.fs.call_s3("create_bucket", Bucket=name)
        return f"s3://{name}"


@pytest.fixture(scope="session")
def s3():
    command = [sys.executable, "-m", "moto.server", "-H", HOST, "-p", PORT]
    with running(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        eventually(lambda: listening(process))
        endpoint = f"http://{HOST}:{PORT}"
        options = {"endpoint_url": endpoint, "key": "testing", "secret": "testing"}
        fs = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False, **options)
        yield S3(endpoint, options, fs)
