"""Telling a run that starts again from one that repeats only some tasks."""

import logging
from contextlib import contextmanager


@contextmanager
def restarts():
    """Gives a list, which gets the log's message each time that a whole run starts again."""
    messages, handler = [], logging.Handler()
    handler.addFilter(lambda record: "starting again" in record.getMessage())
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("mrpipe").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("mrpipe").removeHandler(handler)
