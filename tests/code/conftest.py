"""Every kind of executor, and modules of the user's that all their workers can import."""

import importlib
import multiprocessing
import os
import site
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count
from textwrap import dedent

import pytest

from mrpipe import Dask, Pool, Sequential, Testing, Threaded

ELSEWHERE = ["Processes", "Pool", "Dask"]
HERE = ["Sequential", "Threaded", "Testing", "Pool of threads"]


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """On `sys.path`, as is the `site-packages` inside it."""
    folder = tmp_path_factory.mktemp("modules")
    (folder / "site-packages").mkdir()
    added = [str(folder), str(folder / "site-packages")]
    sys.path += added
    yield folder
    sys.path[:] = [each for each in sys.path if each not in added]


@pytest.fixture(scope="package")
def executors(folder, processes, client):
    for each in (folder, folder / "site-packages"):
        client.run(site.addsitedir, str(each))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, spawn) as pool, ThreadPoolExecutor(2) as threads:
        made = [processes, Pool(pool), Dask(client), Sequential(), Threaded(2), Testing()]
        made = dict(zip(ELSEWHERE + HERE, [*made, Pool(threads)]))
        yield made
        made["Threaded"].shutdown()
        made["Dask"].shutdown()


@pytest.fixture(params=ELSEWHERE + HERE)
def anywhere(request, executors):
    return executors[request.param]


@pytest.fixture(params=ELSEWHERE)
def elsewhere(request, executors):
    return executors[request.param]


class Modules:
    """Calling it writes a new module and imports it."""

    numbers = count(1)

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, text, installed=False):
        name = f"users_{next(self.numbers)}"
        self.write(self.folder / ("site-packages" if installed else "") / f"{name}.py", text)
        return importlib.import_module(name)

    def edit(self, module, text):
        self.write(module.__file__, text)

    def write(self, path, text):
        with open(path, "w", encoding="utf-8") as file:
            file.write(dedent(text))
        os.utime(path, (later := 1e9 + 2 * next(self.numbers), later))  # For the bytecode cache.
        importlib.invalidate_caches()


@pytest.fixture(scope="package")
def module(folder):
    return Modules(folder)
