"""Real worker processes, and the ways in which they and their caller break."""

import ctypes
import decimal
import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import psutil
import pytest

from mrpipe import (
    Executor,
    Processes,
    Threaded,
    WorkerError,
    folds,
    increment,
    iterate,
    map_values,
    mapreducer,
)
from tests.executors.forking import assert_workers_end_though_a_fork_lives
from tests.scripts import eventually, is_gone, run_script, start_script
from tests.shared import ROOT

DATA = dict(enumerate(range(100)))
pids = map_values(lambda _: time.sleep(0.02) or os.getpid())


@pytest.fixture(autouse=True)
def nothing_is_left(processes):
    """Fails a test that leaves a process or a file descriptor, beyond the shared workers'."""
    me = psutil.Process()
    pids(enumerate(range(8)), executor=processes)
    children, descriptors = len(me.children(recursive=True)), me.num_fds()
    yield
    gc.collect()
    assert len(me.children(recursive=True)) <= children
    assert me.num_fds() <= descriptors


def first_time(path):
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die_and_leave_a_child():
    if os.fork() == 0:
        time.sleep(100)
    os._exit(1)


DEATHS = {
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit code 0": lambda: os._exit(0),
    "SIGSEGV": lambda: ctypes.string_at(0),
    "exit code 1": die_and_leave_a_child,
}


def counting_job(trouble):
    def map(key, n):
        increment("mapped")
        trouble("map", n)
        yield n % 7, 1 / (n % 40)

    def reduce(key, values):
        increment("reduced")
        trouble("reduce", key)
        return values

    return mapreducer(map, reduce)


def outcome(run):
    return list(run.result.items()), run.counters, [each.key for each in run.skipped]


@pytest.mark.parametrize("death", DEATHS)
def test_a_worker_that_dies_once_in_each_phase_changes_nothing(death, tmp_path):
    def trouble(phase, n):
        if n in (5, 45) and first_time(tmp_path / f"{phase}{n}"):
            DEATHS[death]()

    with Processes(2):
        run = counting_job(trouble).run(DATA, skip=3)
    assert len(list(tmp_path.iterdir())) == 3
    assert outcome(run) == outcome(counting_job(lambda *_: None).run(DATA, skip=3))


@pytest.mark.parametrize("death", DEATHS)
def test_a_task_that_always_kills_ends_in_worker_error_and_the_next_job_works(death):
    with Processes(2, retries=1):
        with pytest.raises(WorkerError, match=rf"2 times on the split of record 0.*{death}"):
            map_values(lambda n: n or DEATHS[death]())(DATA)
        assert map_values(abs)(DATA) == DATA


def test_a_users_exception_is_not_retried(processes, tmp_path):
    def fail(n):
        assert first_time(tmp_path / "ran")
        raise OSError("once")

    with pytest.raises(OSError, match="once"):
        map_values(fail)({1: 1}, executor=processes)


def test_a_stuck_task_ends_at_the_timeout_and_many_quick_ones_do_not():
    with Processes(2, timeout=1):
        with pytest.raises(WorkerError, match=r"record 1 did not end within the timeout of 1 s"):
            map_values(time.sleep)({0: 0, 1: 1000})
        assert len(map_values(time.sleep)(dict.fromkeys(range(250), 0.01))) == 250


def test_a_failure_ends_a_later_task_that_would_run_for_ever():
    with Processes(2), pytest.raises(ValueError, match="non-negative"):
        map_values(lambda s: time.sleep(0.5) or time.sleep(s))({0: -1, 1: 1000})


class Twice(Executor):
    workers = 2

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def submit(self, task):
        self.inner.submit(task).result()
        return self.inner.submit(task)


def test_a_task_that_runs_twice_counts_once(processes):
    job = counting_job(lambda *_: None)
    assert outcome(job.run(DATA, skip=3, executor=Twice(processes))) == outcome(
        job.run(DATA, skip=3)
    )


@pytest.mark.parametrize("reduce", [None, folds.first, lambda _, values: values[0]])
@pytest.mark.parametrize("form", [dict, iter])
def test_a_few_slow_records_use_every_worker(reduce, form, processes):
    job = (
        mapreducer(lambda k, _: [(k, time.sleep(0.01) or os.getpid())], reduce) if reduce else pids
    )
    assert len(set(job(form([(n, n) for n in range(40)]), executor=processes).values())) == 2


@pytest.mark.parametrize("key", [int, lambda n: range(n)])
def test_reducers_run_on_every_worker(key, processes):
    job = mapreducer(lambda n, _: [(key(n), n)], lambda *_: time.sleep(0.01) or os.getpid())
    assert len(set(job(enumerate(range(40)), executor=processes).values())) == 2


class Tattler:
    """Leaves a line in a file each time it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __setstate__(self, state):
        vars(self).update(state)
        with open(self.path, "a") as file:
            print(os.getpid(), file=file)


def test_functions_travel_once_to_each_worker_in_a_run(processes, tmp_path):
    tattler = Tattler(tmp_path / "log")
    step = mapreducer(lambda k, n: [(k, tattler and n)], folds.sum) | dict
    assert iterate(step, 4)(DATA, executor=processes) == DATA
    loaded = tattler.path.read_text().split()
    assert len(loaded) == len(set(loaded))


def test_data_between_stages_is_not_unpickled_in_the_caller(processes, tmp_path):
    job = mapreducer(lambda k, _: [(k, Tattler(tmp_path / "log"))], folds.first)
    job |= map_values(lambda same: same) | mapreducer(lambda k, _: [(0, 1)], folds.sum)
    assert job(DATA, executor=processes) == {0: 100}
    assert str(os.getpid()) not in (tmp_path / "log").read_text().split()


def test_the_outermost_block_shuts_down_and_workers_start_again():
    with Processes(1) as executor:
        with executor:
            [first] = pids({1: 1}).values()
        assert pids({1: 1}) == {1: first}
    assert is_gone(first)
    [second] = pids({1: 1}, executor=executor).values()
    del executor
    gc.collect()
    assert is_gone(second)


def test_a_shutdown_in_mid_job_fails_that_job(tmp_path):
    executor = Processes(1)
    job = map_values(lambda s: (tmp_path / "on").touch() or time.sleep(s))
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(job, {1: 1000}, executor=executor)
        eventually((tmp_path / "on").exists)
        executor.shutdown()
        assert isinstance(running.exception(), WorkerError)


@pytest.mark.parametrize("kind", [Threaded, Processes])
def test_threads_share_an_executor_and_a_mapper_may_call_a_job(kind):
    inner = map_values(lambda n: increment("inner") or n + 1)

    def work(name):
        def outer(n):
            increment(name)
            run = inner.on(executor).run({0: n}, executor=executor)
            return run.result[0], run.counters

        return map_values(outer).run(DATA, executor=executor)

    with kind(1) as executor, ThreadPoolExecutor(3) as threads:
        for name, run in zip("abc", threads.map(work, "abc")):
            assert run.result == {n: (n + 1, {"inner": 1}) for n in DATA}
            assert run.counters == {name: 100}


def test_workers_use_the_callers_decimal_context(executor):
    job = map_values(lambda n: str(decimal.Decimal(n) / 3)).on(executor)
    with decimal.localcontext(prec=3, capitals=0):
        assert job({1: "1", 2: "1e30"}) == {1: "0.333", 2: "3.33e+29"}
    with decimal.localcontext(prec=3, Emax=9, clamp=1):
        assert job({1: "3e9"}) == {1: "1.00E+9"}
    assert job({1: "3e9"}) == {1: "1E+9"}


UNGUARDED = """
    import threading, time
    from mrpipe import Processes, map_values

    print("top level")
    threading.Thread(target=time.sleep, args=(100,), daemon=True).start()
    def double(n):
        return 2 * n
    executor = Processes(2)  # And it is never shut down.
    print(map_values(double)({"a": 1, "b": 2}, executor=executor))
"""


@pytest.mark.parametrize("how", [["script.py"], ["-m", "script"], ["-c", dedent(UNGUARDED)], ["-"]])
def test_a_program_needs_no_main_guard(how, tmp_path):
    (tmp_path / "input").write_text(dedent(UNGUARDED))
    with open(tmp_path / "input") as stdin:
        done = run_script(UNGUARDED, tmp_path, *how, stdin=stdin)
    assert (done.stdout, done.stderr) == ("top level\n{'a': 2, 'b': 4}\n", "")


def test_warm_workers_follow_the_caller_from_run_to_run(tmp_path):
    script = """
        import importlib, importlib.util, os, pathlib, sys
        from mrpipe import Processes, map_values

        sys.dont_write_bytecode = True
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        workers = Processes(2)

        def show(f):
            data = dict(enumerate(range(8)))
            result = map_values(f)(data, executor=workers)
            assert result == map_values(f)(data)
            print(result[0])

        for FACTOR in (1, 2):
            show(lambda n: FACTOR)
        for name in ("a", "b"):
            os.mkdir(name)
            os.chdir(name)
            pathlib.Path("note").write_text(name)
            show(lambda n: pathlib.Path("note").read_text())
        os.environ["MOOD"] = "fine"
        show(lambda n: os.environ.get("MOOD"))
        del os.environ["MOOD"]
        show(lambda n: os.environ.get("MOOD"))

        pathlib.Path("plugin.py").write_text("def f(n): return 'old'")
        sys.path.insert(0, os.getcwd())
        import plugin
        show(plugin.f)
        pathlib.Path("plugin.py").write_text("def f(n): return 'new'")
        importlib.reload(plugin)
        show(plugin.f)

        pathlib.Path("plugin.py").write_text("def f(n): return 'newer'")
        import colorsys  # So that the plugin is not the latest import.
        show(abs)
        importlib.reload(plugin)
        show(plugin.f)

        pathlib.Path("..", "loose.txt.py").write_text("def f(n): return 'loose'")
        spec = importlib.util.spec_from_file_location("loose", "../loose.txt.py")
        sys.modules["loose"] = loose = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(loose)
        show(loose.f)
    """
    assert run_script(script, tmp_path).stdout.split() == [
        "1", "2", "a", "b", "fine", "None", "old", "new", "0", "newer", "loose",
    ]  # fmt: skip


BUSY = """
    import os, pathlib, threading, time
    from mrpipe import Processes, Sequential, Threaded, map_values, mapreducer

    def work(n):
        if n > 100:
            pathlib.Path(f"busy-{{os.getpid()}}-{{threading.get_ident()}}").touch()
            {wait}
        return "x" * 100_000

    with {executor}(2, memory="1MB"):
        map_values(work)(dict(enumerate(range(1000))))
"""


def busy_workers(folder):
    eventually(lambda: len(list(folder.glob("busy-*"))) == 2)
    return [int(file.name.split("-")[1]) for file in folder.glob("busy-*")]


@pytest.mark.parametrize("executor", ["Processes", "Threaded"])
def test_one_ctrl_c_stops_everything(executor, tmp_path):
    def foreground():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    script = BUSY.format(executor=executor, wait="time.sleep(1000)")
    with start_script(script, tmp_path, preexec_fn=foreground) as caller:
        workers = busy_workers(tmp_path)
        assert list((tmp_path / "tmp").glob("*/*"))
        os.killpg(caller.pid, signal.SIGINT)
        _, errors = caller.communicate(timeout=30)
    assert errors.count("KeyboardInterrupt") == 1
    assert all(map(is_gone, workers))
    assert list((tmp_path / "tmp").iterdir()) == []


HOLDS_THE_GIL = "sum(range(10**12))" if sys.platform == "linux" else "while True: pass"


@pytest.mark.parametrize("wait", ["time.sleep(1000)", HOLDS_THE_GIL])
def test_workers_do_not_outlive_a_killed_caller(wait, tmp_path):
    with start_script(BUSY.format(executor="Processes", wait=wait), tmp_path) as caller:
        workers = busy_workers(tmp_path)
        caller.kill()
    assert eventually(lambda: all(map(is_gone, workers)))


@pytest.mark.parametrize("executor", ["Processes(1)", "Dask(workers=1)"])
def test_workers_do_not_outlive_a_killed_caller_that_has_forked(executor, tmp_path):
    assert_workers_end_though_a_fork_lives(executor, tmp_path)


@pytest.mark.parametrize("flags", [[], ["-I"]])
def test_workers_share_one_hash_seed_also_after_one_is_replaced(flags, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    script = f"""
        import os, sys
        sys.path.insert(0, {str(ROOT)!r})
        from mrpipe import Processes, map_values

        def hashed(n):
            if n == 5 and not os.path.exists("died"):
                os.mkdir("died")
                os._exit(1)
            return os.getpid(), hash("text")

        with Processes(2):
            pids, hashes = zip(*map_values(hashed)({{n: n for n in range(9)}}).values())
        print(len(set(pids)) > 1, len(set(hashes)))
    """
    assert run_script(script, tmp_path, *flags, "script.py").stdout == "True 1\n"


def test_a_missing_dependency_of_the_workers_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "multiprocess.connection", None)
    with Processes(1), pytest.raises(WorkerError, match=r"could not be started.*multiprocess"):
        map_values(abs)({0: 0})


@pytest.mark.parametrize("executor", ["Threaded(2)", "Pool(ThreadPoolExecutor(2))"])
def test_a_task_that_imports_the_module_that_is_running_it_is_an_error(executor, tmp_path):
    (tmp_path / "eager.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from mrpipe import Pool, Threaded, map_values\n"
        f"map_values(lambda _: __import__('eager') and 0)({{0: 0}}, executor={executor})"
    )
    script = """
        import os, mrpipe
        try:
            import eager
        except mrpipe.WorkerError as error:
            print(error, flush=True)
            os._exit(0)
    """
    assert "cannot import the module 'eager'" in run_script(script, tmp_path).stdout


def test_workers_outlive_the_thread_that_started_them():
    with Processes(1) as executor:
        results = []
        thread = threading.Thread(target=lambda: results.append(pids({1: 1}, executor=executor)))
        thread.start()
        thread.join()
        assert results == [pids({1: 1})]


@pytest.mark.parametrize("options", [{"workers": 0}, {"retries": -1}, {"timeout": 0}])
def test_a_senseless_setting_is_refused(options):
    with pytest.raises(ValueError, match="not"):
        Processes(**options)


def test_a_stage_that_runs_again_sees_what_a_step_changed_meanwhile(processes, monkeypatch):
    def change(data):
        monkeypatch.setenv("MOOD", os.environ["MOOD"] + "!")
        return data

    monkeypatch.setenv("MOOD", "fine")
    note = map_values(lambda seen: [*seen, os.environ["MOOD"]])
    result = iterate(note | change, 3)({1: []}, executor=processes)
    assert result == {1: ["fine", "fine!", "fine!!"]}


def test_a_block_inside_a_mapper_does_not_shut_its_executor_down():
    def inner(n):
        with executor:
            return map_values(abs)({0: n})[0]

    executor = Threaded(2)
    assert map_values(inner)(DATA, executor=executor) == DATA
    executor.shutdown()


def test_what_a_dead_worker_started_dies_with_it(tmp_path):
    def start_and_die(_):
        child = psutil.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
        (tmp_path / "pid").write_text(str(child.pid))
        os._exit(1)

    with Processes(1, retries=0), pytest.raises(WorkerError):
        map_values(start_and_die)({1: 1})
    assert eventually(lambda: is_gone(int((tmp_path / "pid").read_text())))


def test_a_forked_pool_runs_no_stale_class(tmp_path):
    script = """
        import concurrent.futures, multiprocessing
        from mrpipe import Pool, map_values

        class Price:
            def total(self):
                return RATE

        pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        for RATE in (1, 2):
            print(map_values(lambda _: Price().total())({0: 0}, executor=Pool(pool))[0])
    """
    assert run_script(script, tmp_path).stdout == "1\n2\n"


@pytest.mark.parametrize("executor", ["Sequential()", "Threaded(2)", "Processes(2)"])
def test_ctrl_c_at_any_moment_leaves_the_caller_able_to_go_on(executor, tmp_path):
    script = f"""
        import gc, random, signal
        from mrpipe import Processes, Sequential, Threaded, map_values, mapreducer

        job = mapreducer(lambda n, _: [(n % 3, n)], lambda _, values: sum(values))
        data = dict.fromkeys(range(9))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with {executor}:
            job(data)
            for _ in range(300):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 2e-3))
                    while True:
                        job(data)
                except KeyboardInterrupt:
                    assert gc.isenabled()
            print(job(data))
    """
    assert run_script(script, tmp_path).stdout == "{0: 9, 1: 12, 2: 15}\n"


def test_a_scripts_caches_travel(tmp_path):
    script = """
        import functools
        from mrpipe import Processes, map_values

        @functools.lru_cache(maxsize=99)
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        class Term:
            @functools.cached_property
            def value(self):
                return fib(80), fib.cache_info().maxsize

        with Processes(1):
            print(map_values(lambda term: term.value)({0: Term()}))
    """
    assert run_script(script, tmp_path).stdout == "{0: (23416728348467685, 99)}\n"
