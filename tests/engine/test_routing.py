"""The number of partitions follows what the mapper emits, and never shows in the answer."""

import pytest

from mrpipe import Processes, Threaded, cogroup, folds, iterate, mapreducer
from mrpipe.engine.scheduling import phases, runner
from mrpipe.engine.shuffle.routing import partition_count
from tests.generated import Box, exactly

DATA = dict.fromkeys(range(1000), 30)


@pytest.fixture(params=[Threaded, Processes])
def workers(request, processes):
    executor = processes if request.param is Processes else Threaded(2)
    yield executor
    if executor is not processes:
        executor.shutdown()


@pytest.fixture
def routed_again(monkeypatch):
    """The partitions of each rerouting, where 1,500 rows are already enough for more of them."""
    counts, rerouted = [], phases._rerouted

    def watched(site, placed, partitions, by_hash):
        counts.append(partitions)
        return rerouted(site, placed, partitions, by_hash)

    def sooner(workers, rows=0):
        return partition_count(workers, rows * 1000 if rows > 1500 else 0)

    monkeypatch.setattr(phases, "_rerouted", watched)
    monkeypatch.setattr(runner, "partition_count", sooner)
    return counts


def spread(key, n):
    return [(f"{(key + i * i) % 1500}" if i % 2 else (key + i) % 700, key / 7) for i in range(n)]


def listed(_, values):
    return values


@pytest.mark.parametrize("parts", [[listed], [listed, listed], [folds.count], [folds.sum]])
def test_the_first_tasks_rows_join_those_that_have_more_partitions(parts, workers, routed_again):
    job = mapreducer(spread, *parts)
    assert exactly(job(DATA, executor=workers)) == exactly(job(DATA))
    assert routed_again == [67]


def test_so_do_those_of_a_joins_small_side(workers, routed_again):
    job, data = cogroup(a=spread, b=spread), {"a": {0: 30, 1: 30}, "b": DATA}
    assert exactly(job(data, executor=workers)) == exactly(job(data))
    assert routed_again == [67]


def test_a_late_key_with_no_stable_hash_has_all_routed_again(workers, routed_again):
    job = mapreducer(lambda key, n: [*spread(key, n), (Box(1) if key > 900 else 1, n)], listed)
    assert exactly(job(DATA, executor=workers)) == exactly(job(DATA))
    assert routed_again == [17]


def test_a_later_round_starts_with_the_partitions_that_it_needs(workers, routed_again):
    step = mapreducer(lambda key, n: [((key * 31 + i) % 1000, n) for i in range(30)], folds.first)
    job = iterate(step, 3)
    assert exactly(job(DATA, executor=workers)) == exactly(job(DATA))
    assert routed_again == [67]


def test_a_listener_hears_of_no_further_phase(routed_again):
    events = []
    with Threaded(2, progress=events.append):
        mapreducer(spread, listed)(DATA)
    assert routed_again == [67]
    assert {event.phase for event in events} == {"map", "reduce"}


def test_a_task_may_write_ungrouped_pairs_many_times(workers):
    job = mapreducer(lambda _, n: ((i * i % 40009, i) for i in range(n)), listed)
    data = {"first": 60000, "second": 3000}
    run = job.run(data, executor=workers)
    assert exactly(run.result) == exactly(job(data))
    assert (run.stages[0].pairs, run.stages[0].shuffled) == (63000, 63000)
