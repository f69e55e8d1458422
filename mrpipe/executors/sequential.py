"""`Sequential`: the default."""

from mrpipe.engine.executor import Inline


class Sequential(Inline):
    """Runs in the calling thread and copies nothing, so a debugger works.

    >>> from mrpipe import map_values
    >>> map_values(abs)({"a": -1}, executor=Sequential())
    {'a': 1}
    """
