"""The `mrpipe` logger. Each message starts with the id of its run."""

from __future__ import annotations

import logging

log = logging.getLogger("mrpipe")
log.addHandler(logging.NullHandler())


def log_event(level: int, run: str, message: str) -> None:
    log.log(level, "run %s: %s", run, message, extra={"run_id": run})
