"""Workers run the code that the caller loaded, or the run fails and names the module."""

import importlib

import pytest

from mrpipe import SerializationError, map_values
from tests.code.test_globals import answers
from tests.scripts import run_script

CODE = """
import functools
RATE = {0}
@functools.cache
def cached(): return {0}
class Thing:
    @property
    def size(self): return {0}
    @staticmethod
    def weight(): return {0}
def look(x, default={0}): return {0}, RATE, default, cached(), Thing().size, Thing.weight()
"""


def test_an_edit_on_disk_does_not_reach_a_worker_until_the_caller_reloads(module, anywhere):
    code = module(CODE.format(1))
    module.edit(code, CODE.format(2))
    assert answers(code.look, anywhere) == {(1,) * 6}
    importlib.reload(code)
    assert answers(code.look, anywhere) == {(2,) * 6}


def test_a_method_that_was_added_on_disk_is_not_used(module, elsewhere):
    text = "class Thing:\n    pass\n{}\ndef look(x): return bool(Thing())"
    code = module(text.format(""))
    module.edit(code, text.format("    def __bool__(self): return False"))
    assert answers(code.look, elsewhere) == {True}


@pytest.mark.parametrize(
    "edited", ["def renamed(x): return 2", "def look(x:", "class Thing(int): ...\ndef look(x): ..."]
)
def test_an_edit_that_a_worker_cannot_undo_names_the_module(module, elsewhere, edited):
    code = module(CODE.format(1))
    module.edit(code, edited)
    with pytest.raises(SerializationError, match=f"module {code.__name__}"):
        answers(code.look, elsewhere)


def test_a_reload_brings_new_functions_classes_and_connections(module, elsewhere):
    text = """
        import sqlite3
        DB = sqlite3.connect(":memory:", check_same_thread=False)
        DB.execute("CREATE TABLE t AS SELECT {0}")
        class Thing{0}: ...
        def look{0}(x): return DB.execute("SELECT * FROM t").fetchone()[0], Thing{0}.__name__
    """
    code = module(text.format(1))
    assert answers(code.look1, elsewhere) == {(1, "Thing1")}
    module.edit(code, text.format(2))
    importlib.reload(code)
    assert answers(code.look2, elsewhere) == {(2, "Thing2")}


def test_a_function_that_was_imported_before_a_reload_stays_the_old_one(module, elsewhere):
    helpers = module("def rate(): return 1")
    name = helpers.__name__
    code = module(
        f"import {name}\nfrom {name} import rate\ndef look(x): return rate(), {name}.rate()"
    )
    assert answers(code.look, elsewhere) == {(1, 1)}
    module.edit(helpers, "def rate(): return 2")
    importlib.reload(helpers)
    assert answers(code.look, elsewhere) == {(1, 2)}


def test_another_version_of_a_package_on_a_worker_is_named(module, elsewhere):
    text = "__version__ = '{0}'\ndef rate(): return {0}"
    package = module(text.format(1.0), installed=True)
    module.edit(package, text.format(2.0))
    with pytest.raises(SerializationError, match=rf"2\.0 of the package {package.__name__}.* 1\.0"):
        map_values(lambda _: package.rate())({"a": 1}, executor=elsewhere)


def test_a_forked_pool_drops_the_patch_that_it_began_under(tmp_path):
    (tmp_path / "code_.py").write_text("def rate(): return 1\ndef look(x): return rate()")
    script = """
        import multiprocessing, code_
        from concurrent.futures import ProcessPoolExecutor
        from unittest import mock
        from mrpipe import Pool, map_values
        job = map_values(code_.look)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            with mock.patch("code_.rate", lambda: 2):
                print(job({"a": 0}, executor=Pool(pool)))
            print(job({"a": 0}, executor=Pool(pool)))
        """
    assert run_script(script, tmp_path).stdout == "{'a': 2}\n{'a': 1}\n"
