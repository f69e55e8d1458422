"""`per_worker(factory, close)`: each value that was built is closed once."""

import gc
import os
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from mrpipe import Pool, Processes, Threaded, UsageError, map_values, per_worker
from tests.scripts import run_script


def noting_job(folder):
    """Its connections close only in the thread that opened them."""

    def build():
        name = os.urandom(8).hex()
        (folder / f"{name}.built").touch()
        return name, sqlite3.connect(":memory:")

    def close(value):
        value[1].close()
        (folder / f"{value[0]}.closed").touch(exist_ok=False)

    resource = per_worker(build, close)
    return map_values(lambda _: resource()[0])


def names(folder, suffix):
    return {path.stem for path in folder.glob(f"*.{suffix}")}


@pytest.mark.parametrize("kind", [Threaded, Processes])
def test_values_are_closed_when_their_workers_end_and_not_before(kind, tmp_path):
    job = noting_job(tmp_path)
    with kind(2):
        used = set(job(enumerate(range(40))).values())
        assert names(tmp_path, "closed") == set()
    assert names(tmp_path, "closed") == names(tmp_path, "built") == used


def test_the_processes_of_a_pool_close_their_values(tmp_path):
    job = noting_job(tmp_path)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        used = set(job({1: 1}, executor=Pool(pool)).values())
    assert names(tmp_path, "closed") == used


def test_a_value_is_closed_when_nothing_refers_to_its_callable(tmp_path):
    used = set(noting_job(tmp_path)({1: 1}).values())
    gc.collect()
    assert names(tmp_path, "closed") == used


def test_values_are_closed_when_the_program_ends(tmp_path):
    script = """
        import sqlite3
        from mrpipe import Threaded, map_values, per_worker
        database = per_worker(lambda: sqlite3.connect(":memory:"), lambda c: print(c.close()))
        job, threads = map_values(lambda _: database() and 1), Threaded(1)
        job({1: 1}), job({1: 1}, executor=threads)
        print("end")
    """
    done = run_script(script, tmp_path)
    assert (done.stdout, done.stderr) == ("end\nNone\nNone\n", "")


def test_an_error_from_close_is_printed(tmp_path):
    done = run_script("import mrpipe; mrpipe.per_worker(list, list.pop)()", tmp_path)
    assert "IndexError: pop from empty list" in done.stderr


def test_close_must_take_the_value():
    with pytest.raises(UsageError, match=r"close= of per_worker must be a function of \(value\)"):
        per_worker(list, lambda: None)
