"""Calling `check` in this process, unless a test asks for fresh ones."""

from functools import partial

import pytest

from mrpipe.testing import RuleError, check

check_here = partial(check, processes=False)


def failure(*arguments, checker=check, processes=False, **options):
    with pytest.raises(RuleError) as caught:
        checker(*arguments, processes=processes, **options)
    return caught.value
