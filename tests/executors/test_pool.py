"""`Pool`, on the standard library's pools."""

import decimal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from decimal import Decimal
from functools import partial
from multiprocessing import get_context

import pytest

from mrpipe import Pool, WorkerError, map_values
from tests.scripts import run_script
from tests.shared import ROOT


@pytest.mark.parametrize(
    "kind", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=get_context("spawn"))]
)
def test_a_task_has_the_callers_decimal_context_and_the_pool_keeps_its_own(kind):
    job, data = map_values(lambda n: str(n / 3)), {1: Decimal(2), 2: Decimal("2e30")}
    with kind(1) as pool:
        pool.submit(decimal.setcontext, decimal.Context(prec=7)).result()
        with decimal.localcontext(prec=3, rounding=decimal.ROUND_DOWN, capitals=0):
            assert job(data, executor=Pool(pool)) == job(data) == {1: "0.666", 2: "6.66e+29"}
        assert pool.submit(decimal.getcontext).result().prec == 7


@pytest.mark.parametrize(
    "pool", ["ThreadPoolExecutor(2)", "ProcessPoolExecutor(1, get_context('spawn'))"]
)
def test_ctrl_c_leaves_no_lock_of_the_pool_held(pool, tmp_path):
    script = f"""
        import sys
        from concurrent.futures import *
        from multiprocessing import get_context
        from mrpipe import Pool

        if __name__ == "__main__":
            sys.path.append({str(ROOT)!r})
            from tests.interrupts import interrupt_at_each_lock
            with {pool} as pool:
                interrupt_at_each_lock(Pool(pool))
    """
    assert run_script(script, tmp_path).stderr == ""


def test_the_threads_that_a_job_makes_a_pool_start_are_no_daemons():
    with ThreadPoolExecutor(1) as pool:
        job = map_values(lambda _: threading.current_thread().daemon)
        assert job({0: 0}, executor=Pool(pool)) == {0: False}


def test_a_pool_that_is_shut_down_is_named():
    with ThreadPoolExecutor(1) as pool:
        executor = Pool(pool)
    with pytest.raises(WorkerError, match="takes no more tasks"):
        map_values(abs)({0: 0}, executor=executor)


def test_workers_that_join_in_mid_run_are_given_tasks():
    together = threading.Barrier(4, timeout=10)
    with ThreadPoolExecutor(4) as pool:
        executor = Pool(pool)
        executor.workers, executor.shares_memory = 1, True
        grow = map_values(lambda n: setattr(executor, "workers", 4) or n)
        job = grow | dict | map_values(lambda _: together.wait())
        assert sorted(job(dict.fromkeys(range(4)), executor=executor).values()) == [0, 1, 2, 3]
