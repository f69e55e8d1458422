"""`Dask()`, on the cluster that it starts. Its workers may be killed, since they come back."""

import decimal
import os
import signal
import sys

import psutil
import pytest

from mrpipe import Dask, WorkerError, folds, increment, iterate, map_values, mapreducer
from tests.cluster_jobs import GROUPS, NUMBERS, after_map, group, worker_pids
from tests.scripts import eventually, is_gone, run_script, start_script
from tests.servers import HOST, listening


@pytest.fixture(scope="module")
def dask():
    executor = Dask(workers=2)
    yield executor
    executor.shutdown()


def test_it_listens_on_loopback_behind_tls(dask):
    assert group(NUMBERS, executor=dask) == GROUPS
    node = psutil.Process(min(worker_pids(dask))).parent()
    addresses = [dask.client.scheduler.address, *dask.client.nthreads()]
    assert {ip for each in (node, *node.children()) for ip, _ in listening(each)} == {HOST}
    assert [address.startswith("tls://") for address in addresses] == [True] * 3


def test_its_workers_hash_text_as_other_workers_do(dask, processes):
    [expected] = map_values(hash)({0: "text"}, executor=processes).values()
    assert list(dask.client.run(hash, "text").values()) == [expected] * 2


def test_a_stage_that_runs_again_sees_what_a_step_in_the_caller_changed(
    dask, monkeypatch, tmp_path
):
    def change(data):
        (folder := tmp_path / str(turn := len(data[0]) + 1)).mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("TURN", str(turn))
        decimal.getcontext().prec = turn
        return data

    def look(seen):
        return [
            *seen,
            (os.path.basename(os.getcwd()), os.getenv("TURN"), decimal.getcontext().prec),
        ]

    with decimal.localcontext():
        result = iterate(change | map_values(look), 2)({0: []}, executor=dask)
    assert result == {0: [("1", "1", 1), ("2", "2", 2)]}


def test_a_worker_killed_in_mid_shuffle_changes_nothing(dask, monkeypatch):
    def kill_a_holder():
        holds = dask.client.run(lambda dask_worker: (len(dask_worker.data), os.getpid()))
        psutil.Process(max(holds.values())[1]).kill()

    listener = after_map(kill_a_holder)
    monkeypatch.setattr(dask, "progress", listener)
    job = mapreducer(lambda _, n: increment("seen") or [(n % 7, n)], folds.collect)
    run = job.run(NUMBERS, executor=dask)
    assert (run.result, run.counters, len(listener.runs)) == (GROUPS, {"seen": 200}, 1)


def test_a_mapper_that_always_kills_its_worker_is_named_and_the_next_job_works(dask):
    with pytest.raises(WorkerError, match="died each time it ran the split of record 2"):
        map_values(lambda n: n == 2 and os._exit(1))({n: n for n in range(4)}, executor=dask)
    assert group(NUMBERS, executor=dask) == GROUPS


def test_a_reducer_that_always_kills_its_worker_ends_in_a_worker_error(dask):
    with pytest.raises(WorkerError, match=r"os\._exit"):
        mapreducer(lambda *pair: [pair], lambda *_: os._exit(1))({0: 0}, executor=dask)


def test_a_script_needs_no_main_guard_and_its_workers_follow_it(tmp_path):
    (tmp_path / "helper.py").write_text("def f(n): return n + 1")
    script = """
        import importlib, os, pathlib, sys
        sys.dont_write_bytecode = True
        import helper
        from mrpipe import Dask, map_values

        print("top")
        before, dask = dict(os.environ), Dask(workers=1)
        print(map_values(helper.f)({0: 1}, executor=dask), dict(os.environ) == before)
        pathlib.Path("helper.py").write_text("def f(n): return n + 100")
        importlib.reload(helper)
        os.environ["COLOUR"] = "red"
        job = map_values(helper.f) | map_values(lambda n: (n, os.getenv("COLOUR")))
        print(job({0: 1}, executor=dask))

        def edit(data):
            pathlib.Path("helper.py").write_text("def f(n): return n + 1000")
            importlib.reload(helper)
            return data

        add = map_values(lambda n: helper.f(n))
        print((add | edit | add)({0: 1}, executor=dask))
        dask.shutdown()
        print(map_values(lambda _: os.getpid())({0: 1}, executor=dask)[0])
    """
    done = run_script(script, tmp_path)
    *lines, pid = done.stdout.splitlines()
    assert lines == ["top", "{0: 2} True", "{0: (101, 'red')}", "{0: 1101}"]
    assert is_gone(int(pid)) and "Traceback" not in done.stderr


def test_a_worker_can_print_any_text_whatever_the_encoding_of_its_pipe(monkeypatch, capsys):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # As on Windows.
    with Dask(workers=1):
        map_values(print)({0: "é → ü"})
        eventually(lambda: "é → ü" in capsys.readouterr().err)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_nothing_outlives_a_caller_that_is_stopped_in_mid_job(tmp_path, name):
    script = """
        import pathlib, time
        from mrpipe import Dask, map_values
        with Dask(workers=1):
            map_values(lambda _: pathlib.Path("busy").touch() or time.sleep(100))({0: 0})
    """
    with start_script(script, tmp_path) as caller:
        eventually((tmp_path / "busy").exists)
        started = psutil.Process(caller.pid).children(recursive=True)
        caller.send_signal(getattr(signal, name))
        _, errors = caller.communicate(timeout=30)
    assert name == "SIGKILL" or errors.endswith("KeyboardInterrupt\n")
    eventually(lambda: all(is_gone(process.pid) for process in started))
    assert list((tmp_path / "tmp").iterdir()) == []
