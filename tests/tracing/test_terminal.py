import re
from collections import Counter, namedtuple

import pytest

from mrpipe import fanout, filter_items, folds, map_values, mapreducer, pipeline, trace
from mrpipe.tracing.brief import brief
from tests.tracing.jobs import count, same, words

TABLES = """\
Stage 1: count

          record     map      combine
-------------------------------------
split 1   1: 'a a'   'a': 1   'a': 2
                     'a': 1
          2: ''      -
split 2   3: 'b a'   'b': 1   'b': 1
                     'a': 1   'a': 1

key   shuffle   reduce
----------------------
'a'   [2, 1]    3
'b'   [1]       1

pairs shuffled: 3 with the combiner, 4 without
replication rate: 1.33
largest reducer: 3 values for key 'a', 2 once combined"""


def test_a_stage_prints_as_two_tables_and_its_costs():
    assert str(trace(count, {1: "a a", 2: "", 3: "b a"}, splits=2)) == TABLES


def test_nothing_prints_as_nothing():
    assert str(trace(pipeline(), {1: 2})) == "No stage ran."
    assert "pairs shuffled: 0" in str(trace(count, {}))


def test_users_text_cannot_command_the_terminal():
    attack = "\x1b[2J\r\x9b\u202e[red]:smile:"

    class Loud:
        def __repr__(self):
            return attack

    job = fanout(**{attack: mapreducer(same, folds.first, name=attack)})
    traced = trace(job, {attack: Loud()})
    assert (str(traced) + repr(traced)).replace("\n", "").isprintable()
    assert r"\x1b[2J\r\x9b\u202e[red]:smile:" in str(traced)


@pytest.mark.parametrize("splits", [3, 5000])
@pytest.mark.parametrize("job", [count, mapreducer(words, folds.sum) | dict, fanout(a=count)])
def test_a_large_input_is_shown_in_part_and_counted_in_full(job, splits):
    data = {n: f"w{n} all " * (200 if n == 0 else 1) for n in range(2000)}
    traced = trace(job, data, splits)
    assert len(str(traced).splitlines()) < 150 and len(traced.html()) < 200_000
    for view in (str(traced), traced.html()):
        assert "Left out: " in view and " of 2,000 records" in view and "4,398 without" in view


@pytest.mark.parametrize("after", [pipeline(), count, count | dict], ids=repr)
def test_a_search_shows_its_matches_in_every_step_and_counts_the_lines_between(after):
    lines = {n: f"FOUND {n}" if n % 3000 == 999 else "no" for n in range(10_000)}
    traced = trace(map_values(str.lower) | filter_items(lambda _, s: s != "no") | after, lines)
    for n in (999, 3999, 6999, 9999):
        assert f"{n}: 'FOUND {n}'" in str(traced) and f"FOUND {n}" in traced.html()
    place = 0
    first_table = str(traced).partition("pairs shuffled")[0]
    for gap, key in re.findall(r"\.\.\. ([\d,]+) record|(\d+): '.*: '", first_table):
        assert gap or int(key) == place
        place += int(gap.replace(",", "") or 1)
    assert place == 10_000


def test_a_record_that_is_shown_accounts_for_all_its_pairs():
    traced = trace(mapreducer(words, folds.count), {1: " ".join(map(str, range(500)))})
    table = str(traced).partition("shuffle")[0]
    [left_out, _] = re.findall(r"\.\.\. (\d+) pairs", table)
    assert int(left_out) + table.count("': 1") // 2 == 500


def test_a_value_is_one_short_line_in_its_own_order():
    endless = []
    endless.append(endless)
    assert brief(Counter(b=1, a=2)) == "{'b': 1, 'a': 2}"
    assert brief(namedtuple("Point", "x y")(1, {"b", "a"})) == "Point(x=1, y={'a', 'b'})"
    assert (
        brief(("/a/very/long/path/" * 9 + "a.txt", 7)) == "('/a/very/long.../long/path/a.txt', 7)"
    )
    for large in (endless, "x" * 10**6, list(range(10**5)), 10**200):
        assert len(brief(large)) == 90 and brief(large).endswith("...")
