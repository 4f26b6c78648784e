"""The alarms of runs. A wake-up only says "replay and look", so a spare one does no harm."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from django_agents.database.models import BULKY, Rows, owned_by
from django_agents.queue import alarms
from django_agents.queue.fence import current_claim
from django_agents.queue.models import FORMAT, Alarm, Signal, State
from django_agents.workflows import store
from django_agents.workflows.models import WorkflowRun
from django_agents.workflows.parking import Parking
from django_agents.workflows.store import RUN_TYPE, timers_in

ADMISSION_TYPE = "admission"


def wake_up(run: WorkflowRun, at: datetime | None = None) -> Alarm:
    return Alarm.unsaved(
        type=RUN_TYPE,
        format=run.format,
        subject_id=run.pk,
        callback=run.workflow,
        key=run.workflow_id,
        lane=run.lane,
        lane_width=1,
        queue=run.queue,
        sort_priority=-run.priority,
        **owned_by(run.address),
        **alarms.new(at),
    )


def admission(run: WorkflowRun) -> Alarm:
    """Asks for the free slots of the run's concurrency key to be given out."""
    return Alarm.unsaved(
        type=ADMISSION_TYPE,
        callback=run.workflow,
        lane=run.slot_group or 0,
        lane_width=1,
        queue=run.queue,
        sort_priority=-run.priority,
        **alarms.new(),
    )


def set_going(run: WorkflowRun) -> None:
    needs_a_slot = not run.admitted and run.starts_at is None
    alarms.add(admission(run) if needs_a_slot else wake_up(run, run.starts_at))
    if needs_a_slot and run.deadline is not None:
        store.move(run, wakes_at=run.deadline)
        alarms.add(wake_up(run, run.deadline))


def keep_from_older(run: WorkflowRun) -> None:
    """For a locked run that is given something which the first release cannot read."""
    if run.format < FORMAT:
        store.move(run, format=FORMAT)
        alarms.keep_from_older(_alarms_of([run]), RUN_TYPE)


def nudge(run: WorkflowRun) -> None:
    """Wake a locked run that has news. One that cannot act now is woken when it can."""
    if run.admitted and run.status in store.ACTIVE:
        alarms.add_all([wake_up(run)])


def nudge_for_event(run: WorkflowRun, type: str) -> None:
    """Also if it is running: it may have looked already, and be about to park."""
    parking = Parking.of(run)
    if parking is None or type in parking.event_types:
        nudge(run)


def after_ending(runs: Iterable[WorkflowRun]) -> None:
    """Wake whoever may be waiting for these runs to end: their parents, and rivals for a slot."""
    runs = list(runs)
    parent_ids = {run.parent_id for run in runs if run.parent_id is not None}
    if parent_ids:
        parents = WorkflowRun.objects.filter(pk__in=parent_ids).unfinished().defer(*BULKY)
        # A wait that begins just now locks the child first, and so sees its end or is seen here.
        awaiting = {run.parent_id for run in runs if run.is_awaited is not False}
        woken = [wake_up(p) for p in parents if p.pk in awaiting or not _marks_its_waits(p)]
        for alarm in woken:  # It will read their results.
            alarm.format = max(alarm.format, *(run.format for run in runs))
        alarms.add_all(woken)
    rivals = {run.slot_group: admission(run) for run in runs if run.slot_group is not None}
    alarms.add_all(list(rivals.values()))


def note_claim(run: WorkflowRun) -> None:
    """Say on a locked run that the code which has it sets `is_awaited` on its children."""
    if (claim := current_claim()) and run.encoded_parking != (mark := _mark(claim.alarm.token)):
        store.move(run, encoded_parking=mark)


def _mark(token: object) -> str:
    return f"claim {token}"


def _marks_its_waits(parent: WorkflowRun) -> bool:
    """The first release does not, and nor can code that has been deployed since the run parked."""
    if parent.status != "running":
        return parent.status == "queued" or Parking.of(parent) is not None
    tokens = _alarms_of([parent]).exclude(token=None).values_list("token", flat=True)
    return parent.encoded_parking is not None and parent.encoded_parking in map(_mark, tokens)


def drop_timers(runs: Sequence[WorkflowRun]) -> None:
    if runs:
        Alarm.objects.erase_ids(timers_in([run.lane for run in runs]))


def withdraw(runs: Iterable[WorkflowRun], signal: Signal) -> None:
    # The key is the run's id. A paused claim that is resumed goes on needing it.
    alarms.withdraw(_alarms_of(runs), signal, keep_key=True)


def unpause(run: WorkflowRun) -> bool:
    """Take a pause back from the alarms of a locked run. Returns whether a worker still has it."""
    ids = list(_alarms_of([run]).values_list("pk", flat=True))
    held = list(Alarm.objects.filter(pk__in=ids).order_by("pk").locked())
    Alarm.objects.erase_ids([alarm.pk for alarm in held if alarm.state == State.PAUSED])
    under_way = [alarm.pk for alarm in held if alarm.signal == Signal.PAUSE]
    alarms.send_signal(under_way, Signal.NONE)
    return bool(under_way)


def _alarms_of(runs: Iterable[WorkflowRun]) -> Rows[Alarm]:
    return Alarm.objects.filter(lane__in=[run.lane for run in runs], type=RUN_TYPE)
