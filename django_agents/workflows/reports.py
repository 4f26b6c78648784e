"""What a run tells its agent."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from django_agents.core import values
from django_agents.core.names import digest
from django_agents.database.models import owned_by
from django_agents.execution import hooks
from django_agents.execution.progress import ReportProgress
from django_agents.queue.models import Alarm, State
from django_agents.workflows.models import WorkflowRun

if TYPE_CHECKING:
    from django_agents.workflows.loaded import LoadedRun


def hook_lookup(run_id: int) -> str:
    return f"run:{run_id}"


def hook_for(run: WorkflowRun, hook: str, encoded_argument: str) -> Alarm | None:
    return hooks.hook_alarm(
        run.address,
        hook,
        run.encoded_headers,
        subject_id=run.pk,
        lookup=hook_lookup(run.pk),
        encoded_payload=encoded_argument,
        workflow=run.workflow,
        workflow_id=run.workflow_id,
        status=run.status,
    )


def error_hook_for(run: WorkflowRun, text: str) -> Alarm | None:
    return hook_for(run, "on_workflow_error", values.encode(text, "error"))


@hooks.loads("on_workflow_event", "on_workflow_complete", "on_workflow_error")
def _load_report(alarm: Alarm) -> tuple[WorkflowRun, Any]:
    run = WorkflowRun.objects.filter(pk=alarm.subject_id or 0).first()
    if run is None:  # Someone deleted it, and the agent is still owed the news.
        facts = json.loads(alarm.encoded_options)
        run = WorkflowRun(pk=alarm.subject_id, **facts, **owned_by(alarm.address))
    return run, values.decode(alarm.encoded_payload)


@hooks.loads("on_workflow_progress")
def _load_progress(alarm: Alarm) -> tuple[WorkflowRun, Any] | None:
    run = WorkflowRun.objects.filter(pk=alarm.subject_id or 0).first()
    return None if run is None else (run, run.progress)


def report_progress(loaded: "LoadedRun", progress: Any) -> None:
    report = ReportRunProgress(loaded.claim, loaded.run, progress)
    if not loaded.is_catching_up:
        with loaded.writing():
            loaded.claim.submit(report)


class ReportRunProgress(ReportProgress):
    order = ReportProgress.order - 1  # Runs are locked before fibers.

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        super().apply(writes)
        wanted = {}
        for write in writes:
            run = write.job
            lookup = digest("progress", run.pk)
            alarm = hooks.hook_alarm(
                run.address,
                "on_workflow_progress",
                run.encoded_headers,
                subject_id=run.pk,
                lookup=lookup,
                workflow_id=write.claim.alarm.key,
            )
            if alarm is not None:
                wanted[lookup] = alarm
        # The hook reads the latest progress, so one that has not begun serves for this too.
        pending = Alarm.objects.filter(lookup__in=list(wanted)).exclude(state=State.CLAIMED)
        served = set(pending.values_list("lookup", flat=True))
        hooks.call_later(alarm for lookup, alarm in wanted.items() if lookup not in served)
