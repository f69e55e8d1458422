"""Ctrl-C leaves an executor fit for the next job, wherever it strikes."""

import pytest

from tests.scripts import run_script
from tests.shared import ROOT


@pytest.mark.parametrize("executor", ["Threaded(2)", "Processes(1)", "Dask(workers=1)"])
def test_ctrl_c_leaves_no_lock_in_the_way(executor, tmp_path):
    script = f"""
        import sys
        from mrpipe import Dask, Processes, Threaded

        sys.path.append({str(ROOT)!r})
        from tests.interrupts import interrupt_at_each_lock
        with {executor} as executor:
            interrupt_at_each_lock(executor)
        print("done")
    """
    assert run_script(script, tmp_path).stdout == "done\n"
