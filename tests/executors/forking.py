"""A caller that forks, and is then killed."""

import psutil

from tests.scripts import eventually, is_gone, start_script


def assert_workers_end_though_a_fork_lives(executor, folder):
    script = f"""
        import os, time
        from mrpipe import Dask, Processes, map_values

        with {executor}:
            worker = map_values(lambda _: os.getpid())({{0: 0}})[0]
            if child := os.fork():
                print(worker, child, flush=True)
            time.sleep(100)
    """
    with start_script(script, folder) as caller:
        line = caller.stdout.readline()
        assert line, caller.stderr.read()
        worker, child = map(int, line.split())
        caller.kill()
    try:
        eventually(lambda: is_gone(worker))
        assert not is_gone(child)
    finally:
        psutil.Process(child).kill()
