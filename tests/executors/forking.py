"""A caller that forks, and is then killed."""

import psutil

from tests.scripts import eventually, is_gone, start_script


def assert_workers_end_though_a_fork_lives(executor, folder):
    script = f"""
        import os, time
        from mrpipe import *

        with {executor}:
            worker = map_values(lambda _: os.getpid())({{0: 0}})[0]
            if child := os.fork():
                print(worker, child, flush=True)
            time.sleep(100)
    """
    with start_script(script, folder) as caller:
        worker, child = map(int, caller.stdout.readline().split())
        caller.kill()
    try:
        eventually(lambda: is_gone(worker))
        assert not is_gone(child)
    finally:
        psutil.Process(child).kill()
