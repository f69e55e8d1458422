"""Ctrl-C at the worst moments: just after the caller has taken a lock or been woken."""

import sys
from itertools import count

from mrpipe import folds, mapreducer

_LOCKS_AND_QUEUES = {"lock", "RLock", "SimpleQueue"}
_TAKING = {"acquire", "__enter__", "get"}


def _strike_at(moment):
    moments = count()

    def watch(_, event, function):
        owner = type(getattr(function, "__self__", None)).__name__
        taken = event == "c_return" and owner in _LOCKS_AND_QUEUES and function.__name__ in _TAKING
        if taken and next(moments) == moment:
            raise KeyboardInterrupt

    return watch


def interrupt_at_each_lock(executor):
    """Stop a job at each such moment in turn, until one runs to its end. Call it in a script."""
    job, data = mapreducer(lambda n, _: [(n % 2, n)], folds.sum), dict.fromkeys(range(3))
    job(data, executor=executor)
    for moment in count():
        try:
            sys.setprofile(_strike_at(moment))
            result = job(data, executor=executor)
        except KeyboardInterrupt:
            continue
        finally:
            sys.setprofile(None)
        assert moment > 0 and result == job(data, executor=executor) == {0: 2, 1: 1}
        return
