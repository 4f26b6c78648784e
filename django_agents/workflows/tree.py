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
    for _ in range(len(steps)):  # In a damaged record a group may lie inside itself.
        if record.branch is None or (group := branch_key(record.branch).group) not in steps:
            return
        record = steps[group]
        yield record


def is_inside(steps: Records, record: StepRecord, group: StepRecord) -> bool:
    return any(one.key == group.key for one in around(steps, record))


def after(steps: Records, start: StepRecord) -> list[StepRecord]:
    """The steps that the code reaches only once it has passed `start`."""
    passed = {one.branch: one for one in (start, *around(steps, start))}

    def follows(record: StepRecord) -> bool:
        for one in (record, *around(steps, record)):
            if (other := passed.get(one.branch)) is not None:
                is_later = one.position > other.position and not _is_beside(one, other)
                return is_later or (one is start and record is not start)
        return False

    return [record for record in steps.values() if record.is_step and follows(record)]


def _is_beside(record: StepRecord, other: StepRecord) -> bool:
    """Whether async code reached `record` while `other` had yet to end."""
    since, reached = other.facts.get("reached"), record.facts.get("reached")
    if since is None or reached is None or reached < since:
        return False
    if other.is_withdrawn:  # That is written only after the code has gone on.
        return bool(reached == since)
    return other.is_open or bool(reached < other.order)
