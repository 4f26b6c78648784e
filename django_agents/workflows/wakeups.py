"""The alarms of runs. A wake-up only says "replay and look", so a spare one does no harm."""

from collections.abc import Iterable

from django_agents.engine import alarms
from django_agents.models import Alarm, WorkflowRun
from django_agents.models.alarm import Signal
from django_agents.models.base import owned_by
from django_agents.models.job import BULKY

RUN_TYPE = "run"
ADMISSION_TYPE = "admission"


def wake_up(run: WorkflowRun) -> Alarm:
    return Alarm(
        type=RUN_TYPE,
        subject_id=run.pk,
        callback=run.workflow,
        key=run.workflow_id,
        lane=run.lane,
        lane_width=1,
        queue=run.queue,
        rank=-run.priority,
        **owned_by(run.address),
        **alarms.new(),
    )


def admission(run: WorkflowRun) -> Alarm:
    """Asks for the free slots of the run's concurrency key to be given out."""
    return Alarm(
        type=ADMISSION_TYPE,
        callback=run.workflow,
        lane=run.slot_group or 0,
        lane_width=1,
        queue=run.queue,
        rank=-run.priority,
        **alarms.new(),
    )


def set_going(run: WorkflowRun) -> None:
    alarms.add(wake_up(run) if run.admitted else admission(run))


def nudge(run: WorkflowRun) -> None:
    """Wake a locked run that has news. One that cannot act now is woken when it can."""
    if run.admitted and run.status in ("queued", "running", "waiting"):
        alarms.add(wake_up(run))


def after_ending(runs: Iterable[WorkflowRun]) -> None:
    """Wake whoever may be waiting for these runs to end: their parents, and rivals for a slot."""
    runs = list(runs)
    parent_ids = {run.parent_id for run in runs if run.parent_id is not None}
    parents = WorkflowRun.objects.filter(pk__in=parent_ids).unfinished().defer(*BULKY)
    rivals = {run.slot_group: admission(run) for run in runs if run.slot_group is not None}
    alarms.add_all([*map(wake_up, parents), *rivals.values()])


def withdraw(runs: Iterable[WorkflowRun], signal: Signal) -> None:
    lanes = [run.lane for run in runs]
    alarms.withdraw(Alarm.objects.filter(lane__in=lanes, type=RUN_TYPE), signal)
