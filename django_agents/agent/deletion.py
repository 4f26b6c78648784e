"""Deletes an agent instance, with its state and all its work."""

from django_agents.chat import store as chat
from django_agents.core.address import Address
from django_agents.database.models import owned_by
from django_agents.execution.models import AgentInstance
from django_agents.fibers import api as fibers
from django_agents.fibers.models import Fiber
from django_agents.live import publishing
from django_agents.queue import alarms
from django_agents.queue.models import Alarm, Signal
from django_agents.workflows.api import deletion as runs
from django_agents.workflows.models import WorkflowRun


def destroy(address: Address) -> None:
    # Running code may commit new work until the first pass has revoked its claim.
    for _ in range(2):
        runs.destroy(WorkflowRun.objects.of(address))
        AgentInstance.objects.lock(address)
        fibers.destroy(Fiber.objects.of(address))
        alarms.withdraw(Alarm.objects.filter(lane=address.lane, **owned_by(address)), Signal.REVOKE)
    chat.erase(address)
    AgentInstance.objects.filter(pk=address.id).erase()
    publishing.forget(address)
