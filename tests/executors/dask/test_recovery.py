"""Recovery by lineage, on a Dask cluster of three hosts that are network namespaces."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.shared import ROOT


def ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True, text=True)


@pytest.fixture
def namespaces():
    """A hub and three hosts, on a network that is joined to no other."""
    hub, *hosts = names = [f"mrpipe-{os.getpid()}-{number}" for number in range(4)]
    with ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
                ip(f"-n {name} link set lo up")
            ip(f"-n {hub} link add hub type bridge")
            ip(f"-n {hub} address add 10.99.0.1/24 dev hub")
            ip(f"-n {hub} link set hub up")
            for number, host in enumerate(hosts, 2):
                ip(f"-n {hub} link add to{number} type veth peer name eth0 netns {host}")
                ip(f"-n {hub} link set to{number} master hub up")
                ip(f"-n {host} address add 10.99.0.{number}/24 dev eth0")
                ip(f"-n {host} link set eth0 up")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"Cannot make network namespaces: {getattr(error, 'stderr', error)}")
        yield names


@pytest.mark.timeout(400)
def test_a_death_repeats_at_most_half_and_many_deaths_change_nothing(namespaces, tmp_path):
    hub, *hosts = namespaces
    script = Path(__file__).with_name("three_hosts.py")
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    command = ["ip", "netns", "exec", hub, sys.executable, script, *hosts]
    options = {"cwd": tmp_path, "env": environment, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as caller:
        try:
            result = json.loads(caller.communicate(timeout=360)[0])
        finally:
            with suppress(ProcessLookupError):
                os.killpg(caller.pid, signal.SIGKILL)
    print(result)  # `pytest -s` shows the figures.
    assert all(result["right"]) and result["retries"] and not result["restarts"], result
    assert 0 < result["share_repeated"] <= 0.5, result
