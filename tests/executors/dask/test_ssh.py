"""`Dask.over_ssh`, through a real sshd."""

import re
import signal
import socket
from collections import Counter
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import asyncssh
import dask.config
import psutil
import pytest
from distributed import Client, Security

from mrpipe import Dask, Memcached, WorkerError, folds, mapreducer, read_text
from tests.cluster_jobs import GROUPS, NUMBERS, group, worker_pids
from tests.executors.forking import assert_workers_end_though_a_fork_lives
from tests.scripts import eventually, start_script
from tests.servers import HOST, OTHER_HOST, listening, program
from tests.shared import GUTENBERG_TOP_TEN, shared_data


def leftovers(sshd):
    return [*sshd.pythons(), *sshd.scratch.iterdir()]


def test_word_count_through_ssh_and_memcached_gives_the_published_answer(sshd, caches):
    books = read_text(shared_data("gutenberg"))
    count = mapreducer(lambda _, line: [(w, 1) for w in re.findall(r"[^\W\d_]+", line)], folds.sum)
    store = Memcached([cache.address for cache in caches])
    with Dask.over_ssh([HOST, HOST], store=store, **sshd.login):
        assert Counter(count(books)).most_common(10) == GUTENBERG_TOP_TEN
    assert [cache.stat("get_hits") > 1 for cache in caches] == [True, True]
    assert [cache.stat("curr_items") for cache in caches] == [0, 0]


def test_a_cluster_is_safe_by_default_and_leaves_nothing(sshd, capfd):
    quiet = {"logging.distributed": "warning", "secret": "hunter2"}
    with dask.config.set(quiet), Dask.over_ssh([HOST, OTHER_HOST, HOST], **sshd.login) as executor:
        assert group(NUMBERS) == GROUPS
        client, processes = executor.client, sshd.pythons()
        assert len(worker_pids(executor) & {process.pid for process in processes}) == 3
        assert len(set(client.run(hash, "text").values())) == 1

        key = client.security.tls_worker_key.splitlines()[3]
        shown = [" ".join([*p.cmdline(), *p.environ().values()]) for p in processes]
        shown += [" ".join(p.cmdline()) for p in sshd.process.children(recursive=True)]
        shown += [f.read_text() for f in sshd.scratch.rglob("*") if f.is_file()]
        assert [text for text in shown if key in text or "hunter2" in text] == []

        workers = client.scheduler_info(n_workers=-1)["workers"]
        addresses = [client.scheduler.address, *workers, *(w["nanny"] for w in workers.values())]
        assert {address.partition(":")[0] for address in addresses} == {"tls"}
        ports = {int(address.rpartition(":")[2]) for address in addresses}
        sockets = [each for process in processes for each in listening(process)]
        http = [(ip, port) for ip, port in sockets if port not in ports]
        assert [ip for ip, _ in sockets] == [HOST] * (7 + len(http))
        for ip, port in http:
            with pytest.raises(HTTPError, match="404") as refusal:
                build_opener(ProxyHandler({})).open(f"http://{ip}:{port}/health")
            refusal.value.close()
        assert capfd.readouterr().err == ""

        with pytest.raises(OSError):
            Client(addresses[0], security=Security.temporary(), timeout=0.5, set_as_default=False)
    assert leftovers(sshd) == []


def test_nothing_outlives_a_caller_that_is_killed(sshd, tmp_path):
    script = f"""
        import time
        from mrpipe import Dask, map_values
        with Dask.over_ssh([{HOST!r}], **{sshd.login!r}):
            map_values(lambda _: print("busy") or time.sleep(100))({{0: 0}})
    """
    with start_script(script, tmp_path) as caller:
        assert caller.stderr.readline() == "busy\n"
        assert leftovers(sshd)
        psutil.Process(caller.pid).kill()
    eventually(lambda: not leftovers(sshd))
    assert list((tmp_path / "tmp").iterdir()) == []


def test_workers_do_not_outlive_a_killed_caller_that_has_forked(sshd, tmp_path):
    assert_workers_end_though_a_fork_lives(f"Dask.over_ssh({HOST!r}, **{sshd.login!r})", tmp_path)


@pytest.mark.skipif(OTHER_HOST == "localhost", reason="a key is also known by its address")
def test_an_unknown_host_is_named_and_the_hosts_before_it_are_stopped(sshd):
    known = Path(sshd.login["known_hosts"])
    known.write_text(re.sub(r",\S+", "", known.read_text()))
    with pytest.raises(WorkerError, match=f"on {OTHER_HOST}: its host key is unknown"):
        group(NUMBERS, executor=Dask.over_ssh([HOST, OTHER_HOST], **sshd.login))
    assert leftovers(sshd) == []


def test_no_spelling_of_known_hosts_turns_the_check_off(sshd, tmp_path):
    (tmp_path / "empty").touch()
    for known_hosts in None, "", False, tmp_path / "empty", tmp_path / "absent":
        executor = Dask.over_ssh(HOST, **{**sshd.login, "known_hosts": known_hosts})
        with pytest.raises(WorkerError, match=f"on {HOST}: .*known_hosts"):
            group(NUMBERS, executor=executor)


def test_a_wrong_key_or_python_gets_a_message_with_the_fix(sshd, tmp_path):
    asyncssh.generate_private_key("ssh-ed25519").write_private_key(tmp_path / "key")
    with pytest.raises(WorkerError, match=f"on {HOST}: it refused the login"):
        group(NUMBERS, executor=Dask.over_ssh(HOST, **{**sshd.login, "key": tmp_path / "key"}))
    python = f"/no such/python; touch {tmp_path}/ran"
    with pytest.raises(WorkerError, match=f"on {HOST}: /no such/python.*remote_python="):
        group(NUMBERS, executor=Dask.over_ssh(HOST, remote_python=python, **sshd.login))
    assert not (tmp_path / "ran").exists()


def test_ctrl_c_during_the_start_leaves_nothing(sshd, tmp_path):
    script = f"""
        from mrpipe import Dask
        Dask.over_ssh([{HOST!r}, {OTHER_HOST!r}], **{sshd.login!r}).client
    """
    with start_script(script, tmp_path) as caller:
        eventually(lambda: len(list(sshd.scratch.glob("mrpipe-*"))) == 2)
        caller.send_signal(signal.SIGINT)
        _, errors = caller.communicate(timeout=30)
    assert errors.endswith("KeyboardInterrupt\n") and leftovers(sshd) == []


def test_a_start_that_runs_out_of_time_leaves_nothing(sshd):
    with pytest.raises(WorkerError, match=f"on {HOST}: .*connect_timeout=0.4 s"):
        group(NUMBERS, executor=Dask.over_ssh(HOST, connect_timeout=0.4, **sshd.login))
    eventually(lambda: not leftovers(sshd))


@pytest.mark.parametrize("silent", [False, True], ids=["refuses", "never answers"])
def test_an_unreachable_host_is_named(sshd, silent):
    with socket.socket() as server:
        server.bind((HOST, 0))
        if silent:
            server.listen()
        login = {**sshd.login, "port": server.getsockname()[1]}
        with pytest.raises(WorkerError, match=f"on {HOST}: .*port="):
            group(NUMBERS, executor=Dask.over_ssh(HOST, connect_timeout=0.3, **login))


@pytest.mark.parametrize(
    ("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)]
)
def test_a_missing_server_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        program("no-such-server")
    assert raised.type is outcome
