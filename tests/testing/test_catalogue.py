import pytest

from mrpipe.testing import RuleError, check
from mrpipe.testing.examples import Example
from tests.testing.bugs import BUGS
from tests.testing.lawful import LAWFUL
from tests.testing.more_bugs import MORE_BUGS
from tests.testing.more_lawful import MORE_LAWFUL

ALL_BUGS, ALL_LAWFUL = BUGS | MORE_BUGS, LAWFUL | MORE_LAWFUL
# Processes take a second for each job, so the further bugs get them only where they need them.
BUG_CASES = [(name, False) for name, bug in ALL_BUGS.items() if bug.rule != "process"]
BUG_CASES += [(n, True) for n, bug in ALL_BUGS.items() if n in BUGS or bug.rule == "process"]


@pytest.mark.parametrize(("name", "processes"), BUG_CASES)
def test_a_bug_is_caught_under_its_rule_with_the_smallest_input(name, processes):
    bug = ALL_BUGS[name]
    with pytest.raises(RuleError) as caught:
        check(bug.job, bug.data, processes=processes, **bug.options)
    records = Example.of(caught.value.data, bug.job).rows
    assert (caught.value.rule, len(records)) == (bug.rule, bug.smallest), caught.value


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("name", ALL_LAWFUL)
def test_a_correct_job_is_not_accused(name, processes):
    job, data, *options = ALL_LAWFUL[name]
    assert check(job, data, processes=processes, **dict(*options)) is None
