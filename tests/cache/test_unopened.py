"""Files count even where the function's own thread does not open them with Python."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from mrpipe import cached, map_values, read_text
from tests.cache.helpers import install, lawful, program, reasons, shares

DATA = {"a": 1, "b": 2}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("tables")


def write_table(number, path="tables/a.parquet"):
    parquet.write_table(pyarrow.table({"n": [number]}), path)


def write_text(number):
    Path("a.txt").write_text(str(number))


def write_partition(number):
    os.makedirs("tables/year=2020", exist_ok=True)
    write_table(number, "tables/year=2020/a.parquet")


def write_csv(number):
    for name in "a.csv", "a b.csv", f"tables/{number}.csv":
        Path(name).write_text(f"n\n{number}\n")


def add_a_file(number):
    Path(f"tables/{number}.txt").touch()


def job_of(expression, **values):
    text = f"""
        import duckdb, linecache, os, pandas, subprocess
        from concurrent.futures import ThreadPoolExecutor
        from pathlib import Path
        from pyarrow import parquet
        f = lambda x: {expression}
    """
    return map_values(program(text, TABLES=Path("tables"), **values)["f"])


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("parquet.read_table('tables/a.parquet').to_pylist()", write_table),
        ("parquet.read_table(TABLES / 'a.parquet').to_pylist()", write_table),
        ("parquet.read_table('tables').to_pylist()", write_table),
        ("pandas.read_parquet('tables/a.parquet').to_dict()", write_table),
        ("parquet.read_table('tables').to_pylist()", write_partition),
        ("duckdb.sql(\"FROM 'a b.csv'\").fetchall()", write_csv),
        ("duckdb.sql('select n from a.csv').fetchall()", write_csv),
        ("duckdb.sql(\"select sum(n) from 'tables/*.csv'\").fetchall()", write_csv),
        ("os.path.exists('tables/2.txt')", add_a_file),
        ("(TABLES / f'{x}.txt').is_file()", add_a_file),
        ("subprocess.check_output(['cat', 'a.txt'])", write_text),
        ("subprocess.check_output('cat <a.txt', shell=True)", write_text),
        ("ThreadPoolExecutor().submit(Path('a.txt').read_text).result()", write_text),
        ("linecache.clearcache() or linecache.getline('a.txt', 1)", write_text),
    ],
)
def test_a_change_is_seen(expression, change):
    runs = []
    for number in 1, 2:
        change(number)
        runs.append(lawful(job_of(expression), DATA, "kept"))
        assert shares(lawful(job_of(expression), DATA, "kept")) == [1]
    assert runs[0].result != runs[1].result and reasons(runs[1])[0].startswith("the file ")


def test_each_record_that_is_a_path_counts_with_its_own_file(tmp_path, processes):
    paths = {n: tmp_path / f"{n}.parquet" for n in range(2)}
    job = map_values(parquet.read_table) | map_values(lambda table: table.to_pylist())
    for path in paths.values():
        write_table(0, path)
    lawful(job, paths, "kept")
    write_table(1, paths[1])
    assert shares(lawful(job, paths, "kept", executor=processes)) == [0.5, 0.5]


def test_the_input_a_log_and_an_output_folder_among_the_settings_do_not_count():
    def f(line):
        os.makedirs(settings["output"], exist_ok=True)
        Path(settings["output"], line).write_text(line)
        with open(settings["log"], "a") as log:
            log.write(line)
        return os.path.exists("flag")

    settings = {"input": "tables", "file": "tables/a.txt", "log": "calls.log", "output": "out"}
    Path("tables/a.txt").write_text("a\n")
    job = cached(map_values(f), "kept")
    job(read_text("tables"))
    Path("tables/b.txt").write_text("b\n")
    assert shares(job.run(read_text("tables"))) == [0.5]


def test_a_file_beside_a_module_counts_and_the_modules_comments_do_not(tmp_path, monkeypatch):
    text = """
        from pathlib import Path
        from pyarrow import parquet
        f = lambda x: parquet.read_table(Path(__file__).parent / "a.parquet").to_pylist()  # {}
    """
    for number, comment, share in (1, "one", 0), (1, "two", 1), (2, "two", 0):
        write_table(number)
        module = install(monkeypatch, tmp_path / "tables", "beside", text.format(comment))
        assert shares(lawful(map_values(module.f), DATA, "kept")) == [share]


def test_the_latest_commits_of_a_database_count():
    def rows(_):
        with closing(sqlite3.connect("a.db")) as database:
            return database.execute("SELECT * FROM t").fetchall()

    with closing(sqlite3.connect("a.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=wal; CREATE TABLE t (n)")
        lawful(map_values(rows), DATA, "kept")
        database.execute("INSERT INTO t VALUES (1)")
        assert lawful(map_values(rows), DATA, "kept").result["a"] == [(1,)]


@pytest.mark.parametrize(
    ("expression", "file"),
    [
        ("importlib.import_module('plug' + END).N", "plugins/__init__.py"),
        ("pkgutil.get_data('plugins', 'a.txt')", "plugins/a.txt"),
    ],
)
def test_what_is_loaded_from_the_users_package_counts(expression, file, tmp_path, monkeypatch):
    os.mkdir("plugins")
    Path("plugins/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    job = map_values(
        program(f"import importlib, pkgutil\nf = lambda x: {expression}", END="ins")["f"]
    )
    for text, share in ("N = 1", 0), ("N = 1", 1), ("N = 22", 0):
        Path(file).write_text(text)
        assert shares(lawful(job, DATA, "kept")) == [share]
        del sys.modules["plugins"]


def test_the_working_folder_counts_if_the_code_asks_for_it(tmp_path):
    job = job_of("Path('a.txt').resolve().read_text()")
    for number, folder in enumerate([".", "tables"]):
        os.chdir(folder)
        write_text(number)
        run = lawful(job, DATA, tmp_path / "kept")
    assert reasons(run) == ["the working folder changed"]


@pytest.mark.parametrize(
    "expression",
    [
        "len(pandas.DataFrame({'n': [0, 1, 2]}).query('n < @LIMIT'))",
        "duckdb.sql('select n from rates').fetchall()[0][0]",
        "duckdb.sql(SQL).fetchall()[0][0]",
    ],
)
def test_a_global_that_only_a_query_names_counts_and_reaches_workers(expression, processes):
    for number in 1, 2:
        rates = pyarrow.table({"n": [number]})
        job = job_of(expression, LIMIT=number, rates=rates, SQL="SELECT n FROM rates")
        assert cached(job, "kept")(DATA) == job(DATA, executor=processes)
        assert job(DATA) == dict.fromkeys(DATA, number)


def test_a_pattern_that_names_the_runs_own_input_does_not_count():
    pattern = "tables/*.txt"
    job = cached(map_values(lambda line: os.path.exists("flag") and pattern), "kept")
    Path("tables/a.txt").write_text("a\n")
    job(read_text(pattern))
    Path("tables/b.txt").write_text("b\n")
    assert shares(job.run(read_text(pattern))) == [0.5]
