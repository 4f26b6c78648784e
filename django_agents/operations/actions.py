"""The actions that can be taken on many rows. Each takes a row and plain JSON, or refuses."""

from collections.abc import Callable
from typing import Any

from django.utils.translation import gettext as _

from django_agents.core.errors import InvalidTransition, UnreadableValue, WorkflowRejectedError
from django_agents.database.models import Rows
from django_agents.database.querysets import chunks
from django_agents.fibers import api as fibers
from django_agents.fibers.models import Fiber
from django_agents.queue.fence import write
from django_agents.schedules import api as schedules
from django_agents.schedules.models import Schedule
from django_agents.tasks import api as tasks
from django_agents.workflows.api import deletion, reruns, search
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.models import StepRecord, WorkflowRun


def rejected_steps() -> Rows[StepRecord]:
    """Not the approvals: a fork copies the step alone."""
    rejected = {"status": "failed", "error_type": WorkflowRejectedError.__name__}
    return StepRecord.objects.filter(kind="wait_for_approval", **rejected)


def rejections_in(run: WorkflowRun) -> list[int]:
    """The steps of a run and its descendants that people have rejected."""
    ids = rejected_steps().values_list("pk", flat=True)
    runs = search.with_descendants([run.pk])
    return [pk for some in chunks(runs) for pk in ids.filter(run_id__in=some)]


def _would_reopen() -> InvalidTransition:
    return InvalidTransition(_("That would ask again for what a person has rejected."))


def _rerun(run: WorkflowRun, how: Callable[[WorkflowRun], None], reopens: bool) -> None:
    """Which steps it forgets shows only once it is done, so a refusal rolls it back."""

    def apply() -> None:
        rejected = [] if reopens else rejections_in(run)
        how(run)
        standing = sum(rejected_steps().filter(pk__in=some).count() for some in chunks(rejected))
        if standing < len(rejected):
            raise _would_reopen()

    write(apply)


def retry_run(run: WorkflowRun, reopens: bool) -> None:
    _rerun(run, WorkflowRun.retry, reopens)


def restart_run(run: WorkflowRun, from_step: str | None, goes_on: bool, reopens: bool) -> None:
    if goes_on and run.status != "terminated":
        raise InvalidTransition(_("Only a terminated run can go on from where it stopped."))
    if goes_on:
        _rerun(run, reruns.go_on, reopens)
    elif reopens or not rejections_in(run):  # Its children would be started anew.
        run.restart(from_step)
    else:
        raise _would_reopen()


def delete_run(run: WorkflowRun) -> None:
    if run.is_finished and deletion.with_hooks_to_run([run.pk]):
        raise InvalidTransition(_("Its hooks have yet to run. Retry or cancel those that failed."))
    run.delete()


def cancel_fiber(fiber: Fiber) -> None:
    if not fibers.cancel(fiber.pk):
        raise InvalidTransition(_("It has already finished."))


def delete_fiber(fiber: Fiber) -> None:
    if fibers.with_hooks_to_run([fiber.pk]) or not fiber.delete()[0]:
        raise InvalidTransition(_("It has not finished, or its hooks have yet to run."))


def cancel_schedule(schedule: Schedule) -> None:
    if schedule.options.get("declared"):
        raise InvalidTransition(_("It is declared in code, and would come back. Pause it instead."))
    if not schedule.delete()[0]:
        raise InvalidTransition(_("It has already finished or been cancelled."))


def resume_schedule(schedule: Schedule) -> None:
    try:
        schedules.resume(schedule)
    except UnreadableValue:
        raise InvalidTransition(_("Its stored timing is damaged. Change the timing.")) from None


def has_lost_its_subject(schedule: Schedule) -> bool:
    """Whether it is a hook about a run, a fiber or an approval that has been deleted."""
    subjects: dict[str, Any] = {"workflow": WorkflowRun, "fiber": Fiber, "approval": Approval}
    model = subjects.get(schedule.callback.removeprefix("on_").partition("_")[0])
    if model is None or schedule.subject_id is None:
        return False
    return not model.objects.filter(pk=schedule.subject_id).exists()


def retry_schedule(schedule: Schedule) -> None:
    if has_lost_its_subject(schedule):
        raise InvalidTransition(_("The work that this hook is about has been deleted. Cancel it."))
    schedules.retry(schedule)


# By the model's name and the action's. These are stored with an `Operation`.
ACTIONS: dict[str, dict[str, Callable[..., object]]] = {
    "workflowrun": {
        "pause": WorkflowRun.pause,
        "resume": WorkflowRun.resume,
        "retry": retry_run,
        "restart": restart_run,
        "terminate": WorkflowRun.terminate,
        "delete": delete_run,
    },
    "fiber": {
        "run_now": fibers.run_now,
        "retry": Fiber.retry,
        "cancel": cancel_fiber,
        "delete": delete_fiber,
    },
    "taskrecord": {
        "run_now": tasks.run_now,
        "retry": tasks.retry,
        "cancel": tasks.cancel,
        "delete": tasks.delete,
    },
    "schedule": {
        "run_now": schedules.run_now,
        "pause": schedules.pause,
        "resume": resume_schedule,
        "retry": retry_schedule,
        "cancel": cancel_schedule,
    },
}
