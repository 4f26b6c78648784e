"""From an alarm to the page of the work that it wakes."""

from django.db.models import Model

from django_agents.admin.links import Links
from django_agents.execution.handler import describe
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.fibers.store import FIBER_TYPE
from django_agents.models import Alarm, Fiber, Schedule, TaskRecord, WorkflowRun
from django_agents.pages import display
from django_agents.schedules.models import SCHEDULE_TYPES
from django_agents.tasks.api import TASK_TYPE
from django_agents.workflows.store import RUN_TYPE

MODELS: dict[str, type[Model]] = {
    **dict.fromkeys([*SCHEDULE_TYPES, HOOK_TYPE], Schedule),
    RUN_TYPE: WorkflowRun,
    FIBER_TYPE: Fiber,
    TASK_TYPE: TaskRecord,
}


def model_of(alarm: Alarm) -> type[Model] | None:
    return MODELS.get(alarm.type)


def to_work(links: Links, alarm: Alarm) -> str:
    name = display.text(describe(alarm))
    if (model := model_of(alarm)) is None:
        return name
    return links.to(model, alarm.pk if model is Schedule else alarm.subject_id, name)
