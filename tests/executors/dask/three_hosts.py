"""Run inside a network namespace: a three-stage job on workers in the namespaces that are named.

It prints what happened as JSON, for test_recovery.py.
"""

import json
import logging
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from distributed import Client

from mrpipe import Dask, folds, increment, mapreducer, pipeline
from tests.executors.restarts import restarts

DATA = {n: n / 7 for n in range(240)}
CALLS = Path("calls").absolute()
SCHEDULER = "tcp://10.99.0.1:8786"


def three_stages(seconds):
    def spread(key, value):
        increment("mapped")
        with open(CALLS, "ab") as calls:
            calls.write(b".")
        time.sleep(seconds)
        return [((key * 7 + n) % len(DATA), value / 3) for n in range(3)]

    return pipeline(*[mapreducer(spread, folds.sum)] * 3)


def outcome(run):
    return list(run.result.items()), run.counters


def calls():
    return CALLS.stat().st_size


def main(hosts):
    workers = {}
    logging.basicConfig(format="%(asctime)s %(message)s")

    def start(*command, namespace=None):
        inside = ["ip", "netns", "exec", namespace] if namespace else []
        options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen([*inside, sys.executable, "-m", "dask", *command, *options])
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    def replace(host):
        if host in workers:
            workers[host].kill()
        options = ["--no-nanny", "--nthreads", "1", "--host", f"10.99.0.{2 + hosts.index(host)}"]
        workers[host] = start("worker", SCHEDULER, *options, namespace=host)

    def kill_once(event):
        if (event.stage, event.phase) == (3, "reduce") and not done_before:
            done_before.append(calls())
            replace(hosts[0])

    def keep_killing():
        for host in cycle(hosts):
            client.wait_for_workers(3, timeout=60)
            if over.wait(2):
                return
            killed.append(host)
            logging.warning("killing the worker on %s after %d calls", host, calls())
            replace(host)
            time.sleep(0.5)  # For the scheduler to miss it.

    with ExitStack() as stack:
        restarted = stack.enter_context(restarts())
        start("scheduler", "--host", SCHEDULER)
        for host in hosts:
            replace(host)
        clean = outcome(three_stages(0).run(DATA))
        client = stack.enter_context(Client(SCHEDULER, timeout=60))
        client.wait_for_workers(3, timeout=60)
        three_stages(0)(DATA, executor=Dask(client))  # So that each has imported mrpipe.

        CALLS.write_bytes(b"")
        done_before = []
        once = three_stages(0.008).run(DATA, executor=Dask(client, progress=kill_once))
        repeated = calls() - clean[1]["mapped"]

        killed, over = [], threading.Event()
        client.wait_for_workers(3, timeout=60)
        killer = threading.Thread(target=keep_killing)
        killer.start()
        try:
            often = [three_stages(0.015).run(DATA, executor=Dask(client))]
            while len(killed) < 2:
                often.append(three_stages(0.015).run(DATA, executor=Dask(client)))
        finally:
            over.set()
            killer.join()
    result = {
        "right": [outcome(run) == clean for run in (once, *often)],
        "share_repeated": repeated / done_before[0],
        "killed": len(killed),
        "restarts": len(restarted),
        "retries": sum(each.again for run in often for each in run.timeline().attempts),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1:])
