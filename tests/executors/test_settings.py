"""A task runs under the caller's settings, and leaves each process as it found it."""

import csv
import decimal
import locale
import logging
import os
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

import numpy
import pytest
from threadpoolctl import threadpool_info

from mrpipe import Dask, Pool, Sequential, Testing, Threaded, map_values, mapreducer, per_worker
from tests.scripts import run_script


@pytest.fixture(scope="module")
def process_pool():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool


@pytest.fixture(
    params=["Sequential", "Testing", "Threaded", "Processes", "threads", "pool", "Dask"]
)
def anywhere(request):
    with ThreadPoolExecutor(2) as threads:
        if request.param == "Processes":
            yield request.getfixturevalue("processes")
            return
        make = {
            "Sequential": Sequential,
            "Testing": Testing,
            "Threaded": lambda: Threaded(2),
            "threads": lambda: Pool(threads),
            "pool": lambda: Pool(request.getfixturevalue("process_pool")),
            "Dask": lambda: Dask(request.getfixturevalue("client")),
        }
        executor = make[request.param]()
        yield executor
        executor.shutdown()


@contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def outcome(function, executor):
    try:
        return map_values(lambda _: function())({0: 0}, executor=executor)[0]
    except Exception as error:
        return type(error).__name__


class Stale(UserWarning):
    pass


@contextmanager
def only_stale_is_an_error():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", Stale)
        yield


def warn():
    with warnings.catch_warnings(record=True) as shown:
        warnings.warn("unimportant", stacklevel=1)
        warnings.warn("old", Stale, stacklevel=1)
    return len(shown)


def numeric_locale(*value):
    return locale.setlocale(locale.LC_NUMERIC, *value)


CASES = {
    "decimal": (lambda: decimal.localcontext(prec=3), lambda: str(decimal.Decimal(1) / 3), "0.333"),
    "errstate": (
        lambda: numpy.errstate(under="raise"),
        lambda: float(numpy.float64(1e-300) * 1e-300),
        "FloatingPointError",
    ),
    "seterrcall": (
        lambda: numpy.errstate(under="call", call=lambda *_: [][0]),
        lambda: float(numpy.float64(1e-300) * 1e-300),
        "IndexError",
    ),
    "printoptions": (
        lambda: numpy.printoptions(precision=2),
        lambda: str(numpy.array([1 / 3])),
        "[0.33]",
    ),
    "warnings": (only_stale_is_an_error, warn, "Stale"),
    "locale": (
        lambda: changed(numeric_locale, numeric_locale, "C.UTF-8"),
        numeric_locale,
        "C.UTF-8",
    ),
    "csv": (
        lambda: changed(csv.field_size_limit, csv.field_size_limit, 3),
        lambda: next(csv.reader(["long"])),
        "Error",
    ),
    "digits": (
        lambda: changed(sys.get_int_max_str_digits, sys.set_int_max_str_digits, 0),
        lambda: len(str(10**5000)),
        5001,
    ),
}


@pytest.mark.filterwarnings("always")
def test_a_task_follows_each_setting_there_and_back(anywhere):
    for name, (setting, function, expected) in CASES.items():
        usual = outcome(function, Sequential())
        with setting():
            assert (name, outcome(function, anywhere)) == (name, expected)
        assert outcome(function, anywhere) == usual != expected


def state():
    return (
        list(map(repr, warnings.filters)), numpy.geterr(), numeric_locale(), csv.field_size_limit(),
        sys.get_int_max_str_digits(), decimal.getcontext().prec, logging.Logger.handle.__qualname__,
        [library["num_threads"] for library in threadpool_info()], len(sys.meta_path),
    )  # fmt: skip


def test_a_pools_process_gets_its_own_settings_back(process_pool):
    outcome(state, Pool(process_pool))
    before = process_pool.submit(state).result()
    for setting, function, _ in CASES.values():
        with setting():
            outcome(function, Pool(process_pool))
    assert process_pool.submit(state).result() == before


def test_what_a_task_sets_once_for_its_worker_stays_set(process_pool):
    widen = per_worker(lambda: csv.field_size_limit(10**7))
    job = map_values(lambda _: widen() and csv.field_size_limit())
    with changed(csv.field_size_limit, csv.field_size_limit, 12345):
        assert set(job(dict.fromkeys(range(9)), executor=Pool(process_pool)).values()) == {10**7}


def test_a_long_product_has_the_same_bits_and_the_caller_keeps_its_threads(anywhere):
    def product():
        x, y = numpy.random.default_rng(0).random((2, 10**6))
        return float(x @ y), {library["num_threads"] for library in threadpool_info()}

    before = state()
    assert outcome(product, anywhere) == (outcome(product, Sequential())[0], {1})
    assert state() == before


FIRST_IMPORT = """
    import sys, threadpoolctl
    from mrpipe import Dask, Processes, Sequential, Threaded, map_values

    def threads(_):
        import numpy
        return max(library["num_threads"] for library in threadpoolctl.threadpool_info())

    with {executor}:
        assert "numpy" not in sys.modules or "distributed" in sys.modules
        print(*set(map_values(threads)(dict.fromkeys(range(4))).values()), threads(0))
    print(type(sys.modules["numpy"].__loader__).__name__)
"""


@pytest.mark.parametrize(
    ("executor", "variable"),
    [
        ("Sequential()", ""),
        ("Threaded(2)", ""),
        ("Threaded(2)", "2"),
        ("Processes(1)", ""),
        ("Processes(1)", "2"),
        ("Dask(workers=1)", "2"),
    ],
)
def test_numpy_that_a_task_first_imports_has_one_thread_unless_the_user_chose(
    executor, variable, tmp_path, monkeypatch
):
    if os.cpu_count() < 2:
        pytest.skip("it needs two cores")
    for name in "OMP", "OPENBLAS", "MKL":
        monkeypatch.delenv(f"{name}_NUM_THREADS", raising=False)
    if variable:
        monkeypatch.setenv("OMP_NUM_THREADS", variable)
    output = run_script(FIRST_IMPORT.format(executor=executor), tmp_path).stdout
    in_task, afterwards, loader = output.split()
    assert (in_task, loader) == (variable or "1", "SourceFileLoader") and int(afterwards) > 1


def test_logging_reaches_the_callers_handlers_at_its_levels(anywhere, caplog):
    def log(key, n):
        logger = logging.getLogger("app.words")
        logger.debug("too quiet")
        logger.info("saw %d", n, extra={"key": key, "lock": threading.Lock()})
        logging.getLogger("other").info("too quiet")
        return [(0, n)]

    def fail(key, values):
        helper = threading.Thread(target=logging.getLogger("app").info, args=["from a thread"])
        helper.start()
        helper.join()
        try:
            raise LookupError("the cause")
        except LookupError:
            logging.getLogger("app").exception("gave up")
            raise

    with caplog.at_level(logging.INFO, "app"), pytest.raises(LookupError):
        mapreducer(log, fail)({"a": 1, "b": 2}, executor=anywhere)
    assert set(caplog.messages) == {"saw 1", "saw 2", "from a thread", "gave up"}
    assert {(each.key, each.funcName) for each in caplog.records if "saw" in each.msg} == {
        ("a", "log"),
        ("b", "log"),
    }
    assert "LookupError: the cause" in caplog.text


def test_a_handler_writes_each_line_once_wherever_it_was_added(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import logging, sys\n"
        "log = logging.getLogger('noisy')\n"
        "log.addHandler(logging.StreamHandler(sys.stdout))\n"
        "def work(n):\n"
        "    log.warning('on import')\n"
    )
    script = """
        import logging, noisy
        from mrpipe import Processes, map_values

        def own_file(_):
            logging.basicConfig(filename="worker.log", level=logging.INFO, format="%(message)s")
            logging.info("in the worker")

        with Processes(1):
            (map_values(noisy.work) | map_values(own_file))({0: 0})
    """
    done = run_script(script, tmp_path)
    assert (done.stdout, done.stderr) == ("on import\n", "")
    assert (tmp_path / "worker.log").read_text() == "in the worker\n"
