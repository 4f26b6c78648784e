"""The app's pages in Django's admin."""

from django.contrib import admin

from django_agents import models
from django_agents.admin.agents import AgentAdmin
from django_agents.admin.approvals import ApprovalAdmin
from django_agents.admin.fibers import FiberAdmin
from django_agents.admin.inline import ApprovalInline
from django_agents.admin.limits import LimitAdmin
from django_agents.admin.queues import QueueAdmin
from django_agents.admin.runs import RunAdmin
from django_agents.admin.schedules import ScheduleAdmin
from django_agents.admin.tasks import TaskAdmin
from django_agents.admin.workers import WorkerAdmin

__all__ = ["ApprovalInline", "register"]


def register(site: admin.AdminSite) -> None:
    """Add the pages to an admin site. The default site has them already."""
    site.register(models.AgentInstance, AgentAdmin)
    site.register(models.Approval, ApprovalAdmin)
    site.register(models.Fiber, FiberAdmin)
    site.register(models.LimitRecord, LimitAdmin)
    site.register(models.Queue, QueueAdmin)
    site.register(models.Schedule, ScheduleAdmin)
    site.register(models.TaskRecord, TaskAdmin)
    site.register(models.Worker, WorkerAdmin)
    site.register(models.WorkflowRun, RunAdmin)


register(admin.site)
