"""The queries of runs, steps and events. Every change of a run's status goes through here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db.models import F, Min, Q, QuerySet

from django_agents.core.errors import InvalidTransition, WorkflowNotFound
from django_agents.database.compiled import statements
from django_agents.database.compiled.queries import Prepared
from django_agents.database.models import BULKY
from django_agents.database.pipeline import Future
from django_agents.database.querysets import chunks
from django_agents.live import frames
from django_agents.live.publishing import publish_all
from django_agents.queue.models import Alarm, State
from django_agents.workflows.models import (
    FINISHED,
    UNFINISHED,
    RunEvent,
    StepKey,
    StepRecord,
    WorkflowRun,
)

RUN_TYPE = "run"
KEY = ["run", *StepKey._fields]
CHANGING = [
    "status",
    "attempts",
    "encoded_facts",
    "encoded_result",
    "error_type",
    "error_message",
    "traceback",
    "wakes_at",
    "started_at",
    "finished_at",
    "sequence",
]


@Prepared
def steps_of(run_id: int) -> QuerySet[StepRecord]:
    return StepRecord.objects.filter(run_id=run_id)


@Prepared
def steps_since(run_id: int, sequence: int) -> QuerySet[StepRecord]:
    return StepRecord.objects.filter(Q(sequence__gt=sequence) | Q(sequence=None), run_id=run_id)


@Prepared
def state_of_step(
    run_id: int, names: list[str], occurrence: int, item: int
) -> QuerySet[StepRecord, tuple[str, int]]:
    which = {"name__in": names, "occurrence": occurrence, "item": item, "is_undo__in": [False]}
    return StepRecord.objects.filter(run_id=run_id, **which).values_list("status", "attempts")


def save_steps(records: Sequence[StepRecord], update: Sequence[str] = ()) -> None:
    for record in records:
        record._state.adding = False
    StepRecord.objects.upsert(records, unique=KEY, update=[*CHANGING, *update])


def steps_named(run_id: int, wholes: Iterable[StepKey]) -> Iterator[StepRecord]:
    """The stored rows of these steps, with their items and undos."""
    for some in chunks(sorted(set(wholes))):
        wanted = set(some)
        rows = StepRecord.objects.filter(
            run_id=run_id,
            name__in={key.name for key in some},
            occurrence__in={key.occurrence for key in some},
        )
        yield from (row for row in rows.defer("encoded_result", "traceback") if row.whole in wanted)


def move_steps(run_id: int, positions: Mapping[StepKey, int]) -> dict[int, int]:
    """Returns the new position for each old one."""
    rows = [row for row in steps_named(run_id, positions) if not row.is_undo]
    statements.update_each(
        StepRecord, [(row.pk, {"position": positions[row.whole]}) for row in rows]
    )
    return {row.position: positions[row.whole] for row in rows}


# A run moves among these by itself, and from them to "complete" or "errored".
ACTIVE = ["queued", "running", "waiting"]

# The statuses in which each control applies.
ALLOWED = {
    "pause": UNFINISHED,
    "resume": ["paused"],
    "terminate": UNFINISHED,
    "retry": ["errored"],
    "restart": FINISHED,
    "delete": FINISHED,
}

NOT_WAITING = {"waiting_for": "", "wakes_at": None, "encoded_parking": None}


@Prepared
def _lock_whole(ids: list[int]) -> QuerySet[WorkflowRun]:
    return WorkflowRun.objects.filter(pk__in=ids).order_by("pk").locked()


@Prepared
def _lock_lean(ids: list[int]) -> QuerySet[WorkflowRun]:
    return WorkflowRun.objects.filter(pk__in=ids).order_by("pk").locked().defer(*BULKY)


def ask_to_lock(ids: Iterable[int | None], *, whole: bool = False) -> Future[list[WorkflowRun]]:
    return (_lock_whole if whole else _lock_lean).ask([pk for pk in ids if pk is not None])


def lock_all(ids: Iterable[int | None], *, whole: bool = False) -> dict[int, WorkflowRun]:
    wanted = [pk for pk in ids if pk is not None]
    return {run.pk: run for run in ask_to_lock(wanted, whole=whole).get()} if wanted else {}


def lock(run: WorkflowRun) -> WorkflowRun:
    """The run as it is now, locked."""
    row = lock_all([run.pk]).get(run.pk)
    if row is None:
        raise WorkflowNotFound(f"The run {run} has been deleted.")
    return row


def lock_for(run: WorkflowRun, control: str) -> WorkflowRun:
    row = lock(run)
    if row.status not in ALLOWED[control]:
        allowed = ", ".join(ALLOWED[control])
        raise InvalidTransition(
            f"The run {row} is {row.status}. To {control} it, it must be one of: {allowed}."
        )
    if row.continued_as_id is not None and control != "delete":
        raise InvalidTransition(f"{row} is an earlier round of a run that has continued as new.")
    if row.undoing and row.status in FINISHED:
        raise InvalidTransition(f"The run {row} is still undoing its steps. Try again after that.")
    return row


def move_all(moves: Sequence[tuple[WorkflowRun, dict[str, Any]]]) -> None:
    """Change the columns of locked runs, and tell their clients of each new status."""
    moved = [run for run, columns in moves if columns.get("status", run.status) != run.status]
    moves = [(run, _guarded(run, columns)) for run, columns in moves]
    for run, columns in moves:
        vars(run).update(columns)
    statements.update_each(WorkflowRun, [(run.pk, columns) for run, columns in moves])
    publish_all((run.address, frames.status(run)) for run in moved)


def _guarded(run: WorkflowRun, columns: dict[str, Any]) -> dict[str, Any]:
    if "format" in columns or ("status" in columns and run.format > 1):
        return columns | {"guarded_status": columns.get("status", run.status)}
    return columns


def move(run: WorkflowRun, **columns: Any) -> None:
    move_all([(run, columns)])


@Prepared
def _unread(run_id: int, types: Sequence[str]) -> QuerySet[RunEvent]:
    unread = RunEvent.objects.filter(run_id=run_id, consumed__in=[False], type__in=types)
    return unread.order_by("id")


@Prepared
def all_unread(run_id: int) -> QuerySet[RunEvent]:
    return RunEvent.objects.filter(run_id=run_id, consumed__in=[False]).order_by("id")


def consume(run: WorkflowRun, types: Sequence[str], sent_by: datetime | None) -> RunEvent | None:
    """Take the oldest unread event of one of these types. `run` was read under its lock."""
    oldest = _unread(run.pk, types, limit=1) if run.unread_events else []
    if not oldest or (sent_by is not None and oldest[0].created_at > sent_by):
        return None
    mark_read(run, oldest[0].pk)
    return oldest[0]


def mark_read(run: WorkflowRun, event_id: int) -> None:
    statements.update(RunEvent, [event_id], {"consumed": True})
    move(run, unread_events=run.unread_events - 1)


def give_back(run: WorkflowRun, event_id: int) -> None:
    """Make an event unread again, in its old place. `run` was read under its lock."""
    # A fork's records name the events of the original.
    if RunEvent.objects.filter(pk=event_id, run_id=run.pk, consumed=True).update(consumed=False):
        move(run, unread_events=run.unread_events + 1)


@Prepared
def oldest_unread_by_type(run_id: int) -> QuerySet[RunEvent, tuple[str, datetime, int]]:
    unread = RunEvent.objects.filter(run_id=run_id, consumed__in=[False]).values("type")
    return unread.annotate(at=Min("created_at"), first=Min("id")).values_list("type", "at", "first")


@Prepared
def states_of_events(ids: list[int]) -> QuerySet[RunEvent, tuple[int, bool]]:
    return RunEvent.objects.filter(pk__in=ids).values_list("pk", "consumed")


@Prepared
def lock_child(workflow_id: str, parent_id: int) -> QuerySet[WorkflowRun]:
    # A sum, so that the index of all the siblings is no candidate.
    named = WorkflowRun.objects.filter(workflow_id__in=[workflow_id])
    of_parent: dict[str, Any] = {"parent_pk": parent_id}
    return named.alias(parent_pk=F("parent_id") + 0).filter(**of_parent).locked()


@Prepared
def unfinished_children(run_id: int) -> QuerySet[WorkflowRun, str]:
    children = WorkflowRun.objects.filter(parent_id=run_id, finished_at=None)
    return children.values_list("workflow_id", flat=True)


@Prepared
def ends_of(workflow_ids: list[str]) -> QuerySet[WorkflowRun, Any]:
    runs = WorkflowRun.objects.filter(workflow_id__in=workflow_ids)
    return runs.values_list("workflow_id", "finished_at")


def take_from_limits(claimed: Iterable[Alarm]) -> None:
    """A wake-up that stood in for a step has done its job, and may now become the run's timer."""
    ids = [alarm.pk for alarm in claimed if alarm.bucket is not None]
    statements.update(Alarm, ids, {"bucket": None, "lookup": None})


@Prepared
def timers_in(lanes: list[int]) -> QuerySet[Alarm, int]:
    # `lte`, so that the index of all that sleep is no candidate.
    timers = Alarm.objects.filter(lane__in=lanes, state__lte=State.SLEEPING)
    return timers.filter(type=RUN_TYPE).values_list("pk", flat=True)
