import gzip
import json
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mrpipe import read_pickle
from tests.shared import GUTENBERG_TOP_TEN, ROOT, shared_data

JOBS = """
import datetime, decimal, sys
from dataclasses import dataclass
from mrpipe import folds, map_values, mapreducer
from neighbour import split

@dataclass(frozen=True)
class Word:
    text: str

def words(_, line):
    print("chatter")
    return [(word, 1) for word in split(line)]

count = mapreducer(words, folds.sum)
boxed = mapreducer(lambda _, line: [(Word(w), 1) for w in line.split()], folds.sum)
by_city = mapreducer(lambda _, row: [(row["city"], 1)], folds.count)
rich = mapreducer(words, lambda *_: [{"b", "a"}, datetime.date(2020, 1, 2), decimal.Decimal("0.1")])
opaque = mapreducer(words, lambda *_: object)
numbers = map_values(int)
alike = mapreducer(words, lambda *_: [{1: "number", "1": "text"}])
quits = map_values(lambda _: sys.exit(0))
def noon(*_):
    import numpy
    return [(times := numpy.array(["2020-01-02T12"], "datetime64[ns]")), times[0]]
times = mapreducer(words, noon)
def broken(_):
    raise BrokenPipeError("the helper died")
piped = map_values(broken)
again = mapreducer(lambda word, n: [(word, n)], folds.sum)
unlawful = mapreducer(words, lambda _, ones: len(ones), lambda _, ones: sum(ones))

if __name__ == "__main__":
    raise SystemExit("the main block ran")
"""


@pytest.fixture
def mrpipe(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    (tmp_path / "neighbour.py").write_text("def split(line): return line.split()")
    (tmp_path / "a.txt").write_text("to be or\nnot to be to\n")

    def command(*arguments, code=0):
        program = [sys.executable, "-m", "mrpipe", *map(str, arguments)]
        done = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done

    return command


def pairs(done):
    return [tuple(json.loads(line)) for line in done.stdout.splitlines()]


COUNTS = [("to", 3), ("be", 2), ("or", 1), ("not", 1)]


@pytest.mark.parametrize("options", [[], ["--workers", 2, "--memory", "1MB", "--stats"]])
def test_run_prints_only_json_pairs_on_stdout(mrpipe, options):
    done = mrpipe("run", "jobs.py:count", "a.txt", *options)
    assert pairs(done) == COUNTS
    assert "chatter" in done.stderr
    assert ("records" in done.stderr) == bool(options)


def test_the_installed_command_gives_the_published_top_ten():
    command = [Path(sys.executable).with_name("mrpipe"), "run", "examples/word_count.py:job"]
    command += [shared_data("gutenberg"), "--workers", "2"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert Counter(dict(pairs(done))).most_common(10) == GUTENBERG_TOP_TEN


@pytest.mark.parametrize("name", ["a.CSV", "a.tsv", "a.jsonl.gz", "a.parquet"])
def test_the_suffix_picks_the_reader(mrpipe, tmp_path, name):
    (tmp_path / "a.CSV").write_text("n,city\n1,Oslo\n")
    (tmp_path / "a.tsv").write_text("n\tcity\n1\tOslo\n")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"city": "Oslo"}\n'))
    pq.write_table(pa.table({"city": ["Oslo"]}), tmp_path / "a.parquet")
    assert pairs(mrpipe("run", "jobs.py:by_city", name)) == [("Oslo", 1)]


@pytest.mark.parametrize(
    ("archive", "members"),
    [("a.zip", ["a.csv"]), ("a.zip", ["a.csv", "b.CSV"]), ("a.csv.ZIP", ["-"])],
)
def test_a_zip_archive_is_read_as_what_it_holds(mrpipe, tmp_path, archive, members):
    with zipfile.ZipFile(tmp_path / archive, "w") as file:
        for member in members:
            file.writestr(member, "n,city\n1,Oslo\n")
    assert pairs(mrpipe("run", "jobs.py:by_city", archive)) == [("Oslo", len(members))]


def test_into_writes_a_folder_that_the_next_run_reads(mrpipe, tmp_path):
    assert mrpipe("run", "jobs.py:count", "a.txt", "--into", "out").stdout == ""
    assert list(read_pickle(tmp_path / "out")) == COUNTS
    assert pairs(mrpipe("run", "jobs.py:again", "out")) == COUNTS
    assert "overwrite" in mrpipe("run", "jobs.py:count", "a.txt", "--into", "out", code=1).stderr
    mrpipe("run", "jobs.py:count", "a.txt", "--into", "out", "--overwrite", "--format", "csv")
    assert next((tmp_path / "out").glob("*.csv")).read_text().split()[:2] == ["key,value", "to,3"]


def test_values_take_their_obvious_json_form(mrpipe):
    assert pairs(mrpipe("run", "jobs.py:rich", "a.txt"))[0][1] == [["a", "b"], "2020-01-02", "0.1"]
    assert pairs(mrpipe("run", "jobs.py:boxed", "a.txt", "--workers", 2))[0] == ({"text": "to"}, 3)
    noon = "2020-01-02T12:00:00.000000000"
    assert pairs(mrpipe("run", "jobs.py:times", "a.txt"))[0][1] == [[noon], noon]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["jobs.py", "a.txt"], "FILE.py:NAME"),
        (["none.py:count", "a.txt"], "no file 'none.py'"),
        (["jobs.py:cuont", "a.txt"], "Its jobs: count, boxed"),
        (["jobs.py:count", "b*.txt"], "b*.txt"),
        (["jobs.py:count", "a.txt", "a.csv"], "--reader"),
        (["jobs.py:count", "a.txt", "--workers", 0], "1 or more"),
        (["jobs.py:count", "a.txt", "--overwrite"], "--into"),
        (["jobs.py:opaque", "a.txt"], "'to' cannot be printed as JSON"),
        (["jobs.py:alike", "a.txt"], "two keys of one dict are spelt alike"),
        (["jobs.py:count", "a.txt", "--into", ""], "Expected a path"),
        (["jobs.py:numbers", "a.txt", "--skip", 1], "a.txt, line 2"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(mrpipe, tmp_path, arguments, words):
    (tmp_path / "a.csv").write_text("a\n1\n")
    done = mrpipe("run", *arguments, code=1)
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""


def test_a_failure_in_the_job_shows_the_users_line(mrpipe):
    assert 'row["city"]' in mrpipe("run", "jobs.py:by_city", "a.txt", code=1).stderr
    assert "the helper died" in mrpipe("run", "jobs.py:piped", "a.txt", code=1).stderr


@pytest.mark.parametrize("command", ["run", "trace", "check"])
def test_a_job_that_exits_with_zero_has_still_failed(mrpipe, command):
    assert "sys.exit(0)" in mrpipe(command, "jobs.py:quits", "a.txt", code=1).stderr


def test_the_folders_suffix_picks_the_format(mrpipe, tmp_path):
    mrpipe("run", "jobs.py:count", "a.txt", "--into", "counts.jsonl")
    assert (tmp_path / "counts.jsonl" / "part-00000.jsonl").exists()


def test_trace_prints_a_table_or_writes_a_page(mrpipe, tmp_path):
    assert "'not'" in mrpipe("trace", "jobs.py:count", "a.txt").stdout
    mrpipe("trace", "jobs.py:count", "a.txt", "--html", "page.html")
    assert "<script" in (tmp_path / "page.html").read_text(encoding="utf-8")
    error = mrpipe("trace", "jobs.py:count", "a.txt", "--html", "none/page.html", code=1).stderr
    assert "none/page.html" in error and "Traceback" not in error


def test_check_exits_with_one_on_a_broken_rule(mrpipe):
    done = mrpipe("check", "jobs.py:count", "a.txt", "--first", 1)
    assert done.stdout == "No rule is broken on 1 record.\n"
    assert "--first" in done.stderr
    assert "RuleError" in mrpipe("check", "jobs.py:unlawful", "a.txt", code=1).stderr
