"""How a run's records lie to each other: in a branch, around it, or after it."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TypeAlias

from django_agents.workflows.models import BranchKey, StepKey, StepRecord

Records: TypeAlias = Mapping[StepKey, StepRecord]


@lru_cache(maxsize=4096)
def branch_key(branch: str) -> BranchKey:
    return BranchKey.decode(branch)


def around(steps: Records, record: StepRecord) -> Iterator[StepRecord]:
    """The `gather` or `race` that it is in, the one that this is in, and so on."""
    while record.branch is not None and (group := branch_key(record.branch).group) in steps:
        record = steps[group]
        yield record


def is_inside(steps: Records, record: StepRecord, group: StepRecord) -> bool:
    return any(one.key == group.key for one in around(steps, record))


def after(steps: Records, start: StepRecord) -> list[StepRecord]:
    """The steps that the code reaches only once it has passed `start`."""
    passed = {one.branch: one.position for one in (start, *around(steps, start))}

    def follows(record: StepRecord) -> bool:
        for one in (record, *around(steps, record)):
            if one.branch in passed:
                return one.position > passed[one.branch] or (one is start and record is not start)
        return False

    return [record for record in steps.values() if record.is_step and follows(record)]
