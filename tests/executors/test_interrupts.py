"""Ctrl-C leaves an executor fit for the next job, wherever it strikes."""

from pathlib import Path

import pytest

from tests.scripts import run_script


@pytest.mark.parametrize("executor", ["Threaded(2)", "Processes(1)"])
def test_ctrl_c_leaves_none_of_its_own_locks_in_the_way(executor, tmp_path):
    script = f"""
        import sys
        from mrpipe import Processes, Threaded

        sys.path.append({str(Path(__file__).parents[2])!r})
        from tests.interrupts import interrupt_at_each_lock
        with {executor} as executor:
            interrupt_at_each_lock(executor)
        print("done")
    """
    assert run_script(script, tmp_path).stdout == "done\n"
