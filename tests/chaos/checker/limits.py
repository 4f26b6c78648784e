"""Limits and unique tasks."""

from datetime import timedelta

from tests.chaos.bank.calls import AT_ONCE, LEDGERS, STARTS_A_SECOND
from tests.chaos.checker.books import grouped

# A call reads the clock a little after its start was counted, the more so on a busy machine.
WINDOW = timedelta(seconds=0.7)


def no_rate_was_exceeded(books):
    starts = sorted({(call.at, call.execution) for call in books.calls if call.line == "paced"})
    for (first, _), (last, _) in zip(starts, starts[STARTS_A_SECOND:], strict=False):
        if last - first < WINDOW:
            yield f"{STARTS_A_SECOND + 1} calls started within {last - first} of {first}."


def no_line_was_overfilled(books):
    """A call that never left has lost its claim, and with it its slot."""
    left = {call.execution for call in books.calls if call.is_leaving}
    by_line = grouped([call for call in books.calls if call.execution in left], lambda c: c.line)
    for line, most in {"narrow": AT_ONCE, **dict.fromkeys(LEDGERS, 1)}.items():
        under_way = set()
        for call in by_line[line]:
            (under_way.discard if call.is_leaving else under_way.add)(call.execution)
            if len(under_way) > most:
                yield f"{call} was one of {len(under_way)} at once."


def work_under_limits_completed(books):
    for job in [*books.callers, *books.tasks]:
        if job.status != "complete":
            yield f"{job} is {job.status}: {job.error}"


def unique_tasks_were_one_at_a_time(books):
    results = {task.result_id for task in books.tasks}
    for request in books.requests:
        if request.unfinished > 1:
            yield f"{request} found more than one unfinished task."
        if request.result_id not in results:
            yield f"{request} was given a task that does not exist."
