"""`Dask` on a cluster that the user started."""

import json
import os
import socket
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from operator import add

import cloudpickle
import pytest
from distributed import Client, LocalCluster, default_client, get_worker
from distributed.comm import inproc
from hypothesis import given, settings

from mrpipe import (
    Dask,
    Executor,
    UsageError,
    WorkerError,
    fanout,
    folds,
    increment,
    map_values,
    mapper,
    mapreducer,
    per_worker,
    read_text,
    to_pickle,
)
from mrpipe.testing import check_executor
from tests.cluster_jobs import GROUPS, NUMBERS, after_map, group, held
from tests.generated import assert_agrees, cases, exactly, inputs
from tests.scripts import eventually, run_script, start_script
from tests.servers import HOST, dask_by_hand

MODULE_TABLE = bytes(2 * 10**6)


@pytest.fixture(scope="module")
def dask(client):
    executor = Dask(client)
    yield executor
    executor.shutdown()
    assert held(client) == 0


def test_it_keeps_the_promises_of_every_executor(dask):
    check_executor(dask)


class Wrapper(Executor):
    workers = 2

    def __init__(self, inner):
        self.inner = inner

    def submit(self, task):
        return self.inner.submit(task)


def test_an_executor_that_only_passes_tasks_on_to_it_keeps_them_too(client):
    with Dask(client) as inner:
        check_executor(Wrapper(inner))


@given(cases, inputs)
@settings(max_examples=max(12, settings().max_examples - 88))
def test_it_returns_the_reference_loops_dict(dask, case, data):
    assert_agrees(case, data, dask)


def test_data_that_looks_like_tasks_or_keys_stays_data(dask, client):
    futures = client.scatter({"x": 1, ("x", 0): 2})
    data = {("x", 0): (add, 1, 2), "x": ["x", ("x", 0)], (add, "x", "x"): {"x": (len, "x")}}
    job = mapreducer(lambda key, value: [(key, value)], folds.first)
    assert exactly(job(data, executor=dask)) == exactly(data)
    client.cancel(list(futures.values()))


def test_equal_runs_at_once_share_no_task(dask, client, tmp_path):
    def noted(key, n):
        with open(tmp_path / "calls", "a") as file:
            file.write("x")
        return [(n % 7, n)]

    job = mapreducer(noted, folds.collect)
    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(job, NUMBERS, executor=each) for each in (dask, dask, Dask(client))]
    assert [run.result() for run in runs] == [GROUPS] * 3
    assert len((tmp_path / "calls").read_text()) == 3 * len(NUMBERS)


def test_no_block_passes_through_the_caller(dask, tmp_path):
    size = 2 * 10**6  # Of each value, so one block in the caller would show in its memory.
    job = mapreducer(lambda _, line: [(line, os.urandom(size))], folds.first)
    job |= mapreducer(lambda line, noise: [(int(line) % 4, noise)], folds.first)
    (tmp_path / "n.txt").write_text("\n".join(map(str, range(8))))
    lines = read_text(tmp_path / "n.txt", split_bytes=4)
    job.run(lines, executor=dask, into=to_pickle(tmp_path / "imports"))
    tracemalloc.start()
    try:
        run = job.run(lines, executor=dask, into=to_pickle(tmp_path / "out"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [(key, len(noise)) for key, noise in run.result] == [(n, size) for n in range(4)]
    assert peak < size


def test_a_thousand_splits_make_far_fewer_dask_tasks(dask, client, tmp_path):
    def tasks_so_far():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    (tmp_path / "n.txt").write_text("123456789\n" * 1000)
    lines, before = read_text(tmp_path / "n.txt", split_bytes=10), tasks_so_far()
    result = mapreducer(lambda key, _: [(key[1] % 500, 1)], folds.sum)(lines, executor=dask)
    assert (len(lines.splits()), sum(result.values())) == (1000, 1000)
    assert 0 < tasks_so_far() - before < 500


def test_functions_are_unpickled_once_on_each_worker_and_freed_afterwards(dask, client, tmp_path):
    def arrive():
        with open(tmp_path / "arrivals", "a") as file:
            print(os.getpid(), file=file)

    class Luggage:
        def __reduce__(self):
            return arrive, ()

    luggage = Luggage()
    job = mapreducer(lambda _, n: [(n % 7, n)], lambda _, values: luggage or values)
    assert job(NUMBERS, executor=dask) == GROUPS
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals))
    eventually(lambda: held(client) == 0)


@pytest.mark.parametrize("size", [10, 3 * 10**6])
def test_a_failed_run_frees_its_functions_though_its_traceback_is_kept(dask, client, size):
    table = bytes(size)
    job = map_values(lambda n: table[n] + MODULE_TABLE[n]) | mapreducer(lambda *_: 1 / 0, folds.sum)
    with pytest.raises(ZeroDivisionError) as kept:
        job({0: 0}, executor=dask)
    eventually(lambda: held(client) == 0)
    assert kept.value.__traceback__ is not None


def test_a_per_worker_value_lasts_from_run_to_run(dask):
    token = per_worker(lambda: os.urandom(8))
    job = map_values(lambda _: (os.getpid(), token()))
    seen = {value for _ in range(3) for value in job(NUMBERS, executor=dask).values()}
    assert len(seen) == len(dict(seen))


def test_progress_counters_and_skipped_records_arrive(client):
    def inverse(key, n):
        increment("seen")
        return [(n % 2, 1 / n)]

    events = []
    with Dask(client, progress=events.append):
        run = mapreducer(inverse, folds.count).run(NUMBERS, skip=1)
    assert (run.result, run.counters) == ({1: 100, 0: 99}, {"seen": 199})
    assert [record.key for record in run.skipped] == [0]
    assert {event.phase for event in events if event.done == event.total} == {"map", "reduce"}


def test_an_iterator_that_several_jobs_read_waits_on_the_workers(dask, client):
    def rows():
        yield from NUMBERS.items()

    counts = []
    probe = mapper(lambda *_: None) | (lambda data: counts.append(held(client)) or data)
    result = fanout(probe=probe, groups=group)(rows(), executor=dask)
    assert result == {"probe": {}, "groups": GROUPS} and counts[0] > 0


def test_a_worker_without_mrpipe_is_named(dask, client):
    name = "mrpipe.executors.dask.extension"
    group(NUMBERS, executor=dask)
    eventually(lambda: held(client) == 0)
    client.run(lambda: sys.modules.update({"hidden": sys.modules[name], name: None}))
    try:
        with pytest.raises(WorkerError, match=r"worker tcp://.*needs the caller's mrpipe"):
            group(NUMBERS, executor=Dask(client))
    finally:
        client.run(lambda: sys.modules.update({name: sys.modules.pop("hidden")}))


def test_a_large_input_draws_no_warning(dask, recwarn):
    assert map_values(len)({0: bytes(11 * 10**6)}, executor=dask) == {0: 11 * 10**6}
    assert [str(warning.message) for warning in recwarn] == []


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_an_exit_from_user_code_reaches_the_caller_and_spares_the_worker(dask, client, error):
    def leave(_):
        raise error

    with pytest.raises(error):
        map_values(leave)({0: 0}, executor=dask)
    assert len(client.nthreads()) == 2


def test_a_cancelled_task_that_runs_on_leaves_no_block(dask, client, tmp_path):
    def stubborn(key, n):
        if key == 0:
            eventually((tmp_path / "started").exists)
            raise LookupError
        (tmp_path / "started").touch()
        eventually((tmp_path / "go").exists)
        return [(key, n)]

    with pytest.raises(LookupError):
        mapreducer(stubborn, folds.sum)({0: 0, 1: 1}, executor=dask)
    (tmp_path / "go").touch()
    busy = lambda dask_worker: len(dask_worker.state.tasks)  # noqa: E731
    eventually(lambda: not any(client.run(busy).values()))
    assert client.run(lambda dask_worker: len(dask_worker.data)) == dict.fromkeys(
        client.nthreads(), 0
    )


def test_a_module_that_the_workers_lack_is_named_with_a_way_to_ship_it(dask, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def double(n):\n    return 2 * n\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("only_here")
    with pytest.raises(ModuleNotFoundError, match=r"'only_here'.*register_pickle_by_value"):
        map_values(module.double)({"a": 1}, executor=dask)
    cloudpickle.register_pickle_by_value(module)
    try:
        assert map_values(module.double)({"a": 1}, executor=dask) == {"a": 2}
    finally:
        cloudpickle.unregister_pickle_by_value(module)
        del sys.modules["only_here"]


def test_it_closes_only_what_it_opened_and_is_never_the_default_client(client):
    with Dask(client):
        assert group(NUMBERS) == GROUPS
    with Dask(client.scheduler.address) as executor:
        assert group(NUMBERS) == GROUPS
        own = executor.client
        with pytest.raises(ValueError):
            default_client()
    assert (own.status, client.status, len(client.nthreads())) == ("closed", "running", 2)


def test_it_runs_on_a_cluster_of_threads_in_the_callers_process(monkeypatch, tmp_path):
    monkeypatch.setattr(inproc.global_manager, "_ip", HOST)  # Or Dask looks for a route outside.
    http = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], f"{HOST}:0")
    options = {"processes": False, "threads_per_worker": 2, "local_directory": tmp_path, **http}
    with LocalCluster(n_workers=2, **options) as cluster, Dask(cluster) as executor:
        assert (group(NUMBERS), executor.workers) == (GROUPS, 4)


def test_a_shutdown_in_mid_run_is_an_error(client, tmp_path):
    executor, started = Dask(client), tmp_path / "started"
    job = map_values(lambda _: started.touch() or time.sleep(0.05))
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(job, NUMBERS, executor=executor)
        eventually(started.exists)
        executor.shutdown()
        with pytest.raises(WorkerError, match="shut down"):
            running.result()


def test_the_workers_drop_the_blocks_of_a_caller_that_was_killed(client, tmp_path):
    script = f"""
        from mrpipe import Dask, folds, mapreducer
        import time
        def wait(event):
            if event.phase == "reduce":
                print(executor.client.id, flush=True)
                time.sleep(100)
        with Dask({client.scheduler.address!r}, progress=wait) as executor:
            mapreducer(lambda k, v: [(k, v)], folds.sum)({{1: 1, 2: 2}})
    """
    with start_script(script, tmp_path) as caller:
        topic = caller.stdout.readline().strip()
        assert held(client) > 0
        caller.kill()
    eventually(lambda: any(e["action"] == "remove-client" for _, e in client.get_events(topic)))
    client.log_event(topic, {"action": "update-graph"})  # As for a task that was on its way.
    eventually(lambda: time.sleep(0.2) or held(client) == 0)


def test_the_command_line_runs_on_a_cluster(client, tmp_path):
    (tmp_path / "in.txt").write_text("to be\nor not to be\n")
    script = """
        from distributed import get_worker
        from mrpipe import folds, mapreducer
        def words(_, line):
            return [(word, 1) for word in line.split() if get_worker()]
        count = mapreducer(words, folds.sum)
    """
    command = ["run", "script.py:count", "in.txt", "--cluster", client.scheduler.address]
    out = run_script(script, tmp_path, "-m", "mrpipe", *command).stdout
    assert dict(map(json.loads, out.splitlines())) == {"to": 2, "be": 2, "or": 1, "not": 1}


def test_blocks_spill_and_a_cluster_that_loses_every_worker_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MEMORY__TARGET", "0.001")
    with (
        dask_by_hand(tmp_path, 1, "--memory-limit", "1GB") as address,
        Client(address, set_as_default=False) as client,
    ):
        spilled = {}
        look = after_map(
            lambda: spilled.update(client.run(lambda dask_worker: len(dask_worker.data.slow)))
        )
        job = mapreducer(lambda _, n: [(n % 7, str(n) * 10**4)], folds.collect)
        assert job(NUMBERS, executor=Dask(client, progress=look)) == job(NUMBERS)
        assert sum(spilled.values()) > 0
        with pytest.raises(WorkerError, match=r"no worker for 0\.5 s"):
            crash = map_values(lambda _: get_worker() and os._exit(1))
            crash(NUMBERS, executor=Dask(client, connect_timeout=0.5))


def test_a_cluster_whose_workers_are_all_paused_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE", "0.001")
    with (
        dask_by_hand(tmp_path, 1, "--memory-limit", "1GB") as address,
        Client(address, set_as_default=False) as client,
    ):
        eventually(
            lambda: "paused" in client.run(lambda dask_worker: dask_worker.status.name).values()
        )
        dask = Dask(client, connect_timeout=0.5)
        for executor in dask, Wrapper(dask):
            with pytest.raises(WorkerError, match=r"paused for 0\.5 s.*memory"):
                group(NUMBERS, executor=executor)


def test_a_scheduler_that_does_not_answer_is_named():
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        address = f"tcp://{HOST}:{closed.getsockname()[1]}"
        with pytest.raises(WorkerError, match=address):
            group(NUMBERS, executor=Dask(address, connect_timeout=0.3))


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: Dask(4), r"Dask\(workers=4\)"),
        (lambda: Dask(["north", "south"]), "over_ssh"),
        (lambda: Dask("tcp://north:8786", workers=2), "Scale yours"),
        (lambda: Dask.over_ssh([]), "list of host names"),
        (lambda: Dask.over_ssh(["me@north"]), "user= and port="),
    ],
)
def test_a_wrong_argument_gets_a_message_with_the_fix(make, fix):
    with pytest.raises(UsageError, match=fix):
        make()
