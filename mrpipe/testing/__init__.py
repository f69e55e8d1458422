"""Tools that find the bug in a job, a fold or an executor."""

from mrpipe.errors import RuleError
from mrpipe.testing.conformance import check_executor
from mrpipe.testing.strategies import datasets, keys

__all__ = ["RuleError", "check_executor", "datasets", "keys"]
