"""Jobs that the cluster tests share. Their functions travel by value."""

import os

from mrpipe import map_values, mapreducer, pipeline

NUMBERS = {n: n for n in range(200)}
GROUPS = {r: list(range(r, 200, 7)) for r in range(7)}

group = mapreducer(lambda _, n: [(n % 7, n)], lambda _, values: values)


def after_map(action, times=1):
    """A `progress=` listener that calls `action` between the map and the reduce phase."""
    runs = []

    def listener(event):
        if event.phase == "reduce" and event.run not in runs:
            runs.append(event.run)
            if len(runs) <= times:
                action()

    listener.runs = runs
    return listener


def worker_pids(executor):
    return set(executor.client.run(os.getpid).values())


def held(client):
    """How many blocks and stages' functions the workers hold."""

    def count(dask_worker):
        clients = getattr(dask_worker.extensions.get("mrpipe"), "clients", {}).values()
        return len(dask_worker.data) + sum(len(each.receiver.values) for each in clients)

    return sum(client.run(count).values())


three_stages = pipeline(
    group, map_values(sum), mapreducer(lambda r, n: [(r % 2, n)], lambda _, v: v)
)
