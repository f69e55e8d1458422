import pytest
from distributed import Client

from tests import servers


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """Of a cluster of two worker processes that mrpipe did not start. Do it no harm."""
    with (
        servers.dask_by_hand(tmp_path_factory.mktemp("dask"), 2) as address,
        Client(address, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def caches():
    with servers.memcached() as first, servers.memcached() as second:
        yield [first, second]


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("sshd")
    monkeypatch.setenv("HOME", str(folder))  # Keep the developer's own keys out of it.
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with servers.sshd(folder) as server:
        yield server
