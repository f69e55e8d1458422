import pytest

from mrpipe.testing import RuleError, check
from mrpipe.testing.examples import Example
from tests.testing.bugs import BUGS
from tests.testing.lawful import LAWFUL


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_caught_under_its_rule_with_the_smallest_input(name):
    bug = BUGS[name]
    with pytest.raises(RuleError) as caught:
        check(bug.job, bug.data, **bug.options)
    records = Example.of(caught.value.data, bug.job).rows
    assert (caught.value.rule, len(records)) == (bug.rule, bug.smallest), caught.value


@pytest.mark.parametrize("name", LAWFUL)
def test_a_correct_job_is_not_accused(name):
    job, data, *options = LAWFUL[name]
    assert check(job, data, **dict(*options)) is None
