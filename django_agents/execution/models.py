"""The row that holds an agent instance's state and its lock."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_agents.core import registry
from django_agents.core.address import Address
from django_agents.core.registry import Agent
from django_agents.database.clock import clock
from django_agents.database.fields import ExactTextField
from django_agents.database.models import AgentsWork, Rows, Table


class AgentInstanceRows(Rows["AgentInstance"]):
    def lock(self, address: Address) -> None:
        """Take the instance's lock, which guards its state, making its row if new."""
        row = self.model(id=address.id, label=address.label, name=address.name, used_at=clock.now())
        self.upsert([row], unique=["id"], update=["used_at"])


class AgentInstance(Table):
    """An instance's state. An instance that has needed neither state nor a lock has no row."""

    id = models.CharField(primary_key=True, max_length=32)
    label = ExactTextField(_("agent"), max_length=100)
    name = ExactTextField(_("name"), max_length=200)
    encoded_state = models.TextField(null=True)  # NULL stands for the class's `initial_state`.
    has_state = models.BooleanField(default=False)  # The same fact, in a form that can be indexed.
    used_at = models.DateTimeField(_("last changed"))

    objects = AgentInstanceRows.as_manager()  # type: ignore[misc]

    class Meta(Table.Meta):
        verbose_name = _("agent")
        verbose_name_plural = _("agents")
        default_permissions = ("view", "change", "delete")
        indexes = [
            models.Index(name="agents_instance_by_use", fields=["used_at"]),
            models.Index(name="agents_instance_to_prune", fields=["has_state", "used_at"]),
        ]

    def __str__(self) -> str:
        return str(self.address)

    @property
    def address(self) -> Address:
        return Address(self.label, self.name)


def agent_for(work: AgentsWork) -> Agent:
    return registry.agents.get(work.agent_label)(work.agent_name)
