"""`gather` and `race` in plain code. A branch has a thread for as long as it has a step to take."""

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import partial
from typing import Any

from django_agents.core.errors import (
    ClaimLost,
    InvalidType,
    WorkerCrashedError,
    WorkTimeoutError,
)
from django_agents.core.names import quoted
from django_agents.execution.attempt import Attempt, Interrupted, Result, Succeeded, TimedOut
from django_agents.execution.deadline import Deadline
from django_agents.live.streams import Stream
from django_agents.workflows import records, tree, withdrawal
from django_agents.workflows.branch import Branch
from django_agents.workflows.groups import End, Group
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay
from django_agents.workflows.scheduler import Code, Scheduler, Strand
from django_agents.workflows.unwinding import (
    Continue,
    Park,
    Stopped,
    StorageFailed,
    Unreplayable,
    Unwind,
)

MOST_THREADS = 100


def perform_group(replay: Replay, record: StepRecord, group: Group, make_step: Code) -> Any:
    codes = {label: partial(_call, one, make_step) for label, one in group.functions.items()}
    with replay.in_step(record):
        ended = _retrace(replay, record, group, codes) if record.is_settled else None
        ends, first = ended or Branches(replay, record, group, codes).run()
    if first is not None and (error := ends[first].error) is not None:
        replay.fail(record, error)
    return group.result(ends, first)


def _call(function: Callable[..., Any], make_step: Code, replay: Replay) -> Any:
    try:
        value = function(make_step(replay))
    except BaseException as error:
        replay.check_not_swallowed(error)
        raise
    replay.check_not_swallowed(None)
    if inspect.iscoroutine(value):
        value.close()
        raise InvalidType("The branches of a plain run() are plain too. Make run() `async def`.")
    return value


def _retrace(
    replay: Replay, record: StepRecord, group: Group, codes: Mapping[str, Code]
) -> tuple[dict[str, End], str | None] | None:
    """Replay a settled group, in turn. None if a deploy has mended the failure that ended it."""

    def end_of(label: str, *, is_stopped: bool = False) -> End:
        inner = replay.inside(replay.branch.child(record, label))
        if is_stopped:
            inner.branch.stop()
        try:
            return End(codes[label](inner))
        except BaseException as error:
            if error is replay.loaded.refusal or isinstance(error, ClaimLost | KeyboardInterrupt):
                raise
            if isinstance(error, Unwind) and not (is_stopped and isinstance(error, Stopped)):
                unwound.append(error)
            return End(error=error)

    unwound: list[Unwind] = []
    first = group.recorded_first(replay.loaded, record)
    ends = {} if first is None else {first: end_of(first)}
    was_cut_short = record.status == "failed" or (first is not None and group.kind == "gather")
    if was_cut_short and not unwound and not any(map(group.stops_the_rest, ends.values())):
        return None
    # Those that were stopped are replayed too, for the undo functions of their steps.
    for label in [label for label in codes if label != first]:
        ends[label] = end_of(label, is_stopped=first is not None or bool(unwound))
    if unwound:
        replay.unwind(unwound[0])
    return ends, first or next((one for one in ends if group.stops_the_rest(ends[one])), None)


class BranchStrand(Strand):
    """Its code is an attempt, as that of `run` is, and so has a timeout and middleware."""

    def __init__(self, scheduler: Scheduler, branch: Branch, code: Code, outer: Deadline) -> None:
        super().__init__(scheduler, branch, partial(self._attempt, code))
        self._outer = outer

    def deadline(self) -> Deadline:
        return Deadline(self.branch.loaded.timeout, within=self._outer)

    def start_anew(self, first: Code | None = None) -> None:
        self.branch = self.branch.from_the_top()
        super().start_anew(first)

    def _attempt(self, code: Code, replay: Replay) -> Any:
        loaded, values, results = replay.loaded, [], []

        def done(result: Result) -> None:
            if isinstance(result, TimedOut):
                replay.lose_thread()
                self.scheduler.report(self, None, Unreplayable(result.error))
            results.append(result)

        attempt = Attempt(
            lambda: values.append(code(replay)),
            work=loaded.work,
            identity=("run", replay.run.salt, self.branch.id or ""),
            scheduled_for=replay.run.created_at,
            deadline=replay.deadline,
            stream=Stream(None),
            is_interruption=loaded.is_interruption,
            is_spawned=True,
        )
        loaded.executor.submit(replay.claim, attempt, done)
        if not results or isinstance(result := results[0], TimedOut):
            replay.lose_thread()  # Whoever took the thread reports in its place.
            raise ClaimLost("This branch has timed out.")
        if isinstance(result, Succeeded):
            return values[0]
        error = result.error
        if (
            isinstance(error, WorkTimeoutError | WorkerCrashedError)
            and not loaded.executor.background
        ):
            raise Unreplayable(error)  # The verdict on an isolated process.
        if isinstance(result, Interrupted) and isinstance(error, Exception):
            raise error if error is loaded.refusal else StorageFailed(error)
        raise error


class Branches:
    """Those of one group that is not settled yet."""

    def __init__(
        self,
        replay: Replay,
        record: StepRecord,
        group: Group,
        codes: Mapping[str, Code],
    ) -> None:
        self._replay = replay
        self._record = record
        self._group = group
        self._scheduler = Scheduler(replay.loaded, may_race=group.kind == "race")
        self._labels: dict[Strand, str] = {}
        self._ends: dict[str, End] = {}
        self._deciding: list[Strand] = []  # Each would have stopped the rest, had it been first.
        for label, code in codes.items():
            branch = replay.branch.child(record, label)
            self._labels[BranchStrand(self._scheduler, branch, code, replay.deadline)] = label

    def run(self) -> tuple[dict[str, End], str | None]:
        replay, scheduler = self._replay, self._scheduler
        if not self._record.is_open and not replay.run.undoing and not replay.is_stopped:
            replay.history.mark(records.waiting(records.cleared(self._record), None))
        scheduler.ready.extend(self._labels)
        self._drive()
        if (ending := scheduler.ending) is not None:
            if isinstance(ending, Unwind):
                replay.unwind(ending)
            raise ending
        replay.go_live()
        if not self._deciding and scheduler.waits:
            replay.unwind(Park(list(scheduler.waits)))
        first = min(self._deciding, key=self._finish_of, default=None)
        self._settle(first)
        return self._ends, None if first is None else self._labels[first]

    def _drive(self) -> None:
        replay, scheduler = self._replay, self._scheduler
        while True:
            changed = replay.loaded.changed
            self._take_in()
            has_room = len(scheduler.under_way) < MOST_THREADS or self._deciding
            if scheduler.ready and has_room:
                self._start(scheduler.ready.popleft())
            elif self._deciding and scheduler.ending is None and not scheduler.starting:
                return  # The steps that are under way end by themselves, and are recorded.
            elif not self._deciding and self._may_poll() and scheduler.poll(replay):
                continue
            elif scheduler.under_way:
                if not scheduler.starting:
                    replay.note_attempt()
                wait([changed], None if replay.is_stopped else scheduler.seconds_to_wait())
            else:
                return

    def _may_poll(self) -> bool:
        """With nothing under way here, an outer scheduler knows better which wait is first."""
        return self._replay.polls or bool(self._scheduler.under_way)

    def _start(self, strand: Strand) -> None:
        self._scheduler.begin(strand)
        self._scheduler.starting.add(strand)
        strand.start_anew()

    def _take_in(self) -> None:
        scheduler = self._scheduler
        scheduler.take_in()
        while scheduler.done:
            strand = scheduler.done.popleft()
            end = self._ends[self._labels[strand]] = End(strand.value, strand.error)
            if self._group.stops_the_rest(end):
                self._deciding.append(strand)
                for other in self._labels if len(self._deciding) == 1 else ():
                    other.branch.stop()

    def _finish_of(self, strand: Strand) -> tuple[float, int]:
        """After a crash, several may be found to have finished. The record says which did first."""
        last = self._replay.history.last_in.get(strand.branch.id)
        return last.order if last else float("-inf"), list(self._labels).index(strand)

    def _settle(self, first: Strand | None) -> None:
        history, record = self._replay.history, self._replay.history.latest(self._record)
        is_race = self._group.kind == "race"
        idle = [one for one in self._labels if one not in self._scheduler.under_way]
        last = [history.last_in.get(one.branch.id) for one in idle if is_race and one is not first]

        def unwanted() -> list[StepRecord]:
            inside = [one for one in history.open_records() if tree.is_inside(history, one, record)]
            return inside + [one for one in last if one and withdrawal.is_an_event(one)]

        label = None if first is None else self._labels[first]
        because = f"It is no longer needed, because of how {quoted(label or '')} ended."
        if label is not None and isinstance(self._ends[label].error, Continue):
            because = "The run continued as new."
        settled = self._group.settled(record, self._ends, label)
        withdrawal.withdraw(self._replay, unwanted, because, settled)
