"""The admin pages of agent instances, with their state and their work."""

from typing import Any, cast

from django.contrib import admin
from django.db import ProgrammingError
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import filters
from django_agents.admin.base import PageAdmin
from django_agents.admin.controls import Control
from django_agents.admin.links import address_in, related, token_of
from django_agents.agent import Agent, deletion
from django_agents.core import registry
from django_agents.core.errors import InvalidArgument
from django_agents.core.failures import Failure
from django_agents.execution import state
from django_agents.models import AgentInstance, Fiber, Schedule, WorkflowRun
from django_agents.pages import display, search, stored
from django_agents.pages.masking import masked
from django_agents.queue.fence import write
from django_agents.queue.models import Signal, State
from django_agents.schedules.models import RECURRING_TYPES

LONGEST_LISTED_STATE = 100


def _reset(instance: AgentInstance) -> None:
    agent = cast(Agent, registry.agents.get(instance.label)(instance.name))
    try:
        agent.reset_state()
    except Exception as error:  # `validate_state` refuses by raising whatever it likes.
        raise InvalidArgument(Failure.of(error).text) from error


def _initial_state(instance: AgentInstance) -> str:
    try:
        return state.encode(registry.agents.get(instance.label)(instance.name).initial_state)
    except ProgrammingError:  # Its code reads a table that only tenants have.
        return "null"


def _of_declared_schedules(instance: AgentInstance) -> list[str]:
    recurring = Schedule.objects.of(instance.address).filter(type__in=RECURRING_TYPES)
    changed = recurring.filter(
        Q(state=State.PAUSED) | Q(signal=Signal.PAUSE) | ~Q(former_lookup=None)
    )
    words = gettext(
        "The schedule of %(name)s is declared in code, and has been paused or retimed. Workers "
        "will make it anew: not paused, and with the code's timing."
    )
    declared = changed.filter(encoded_options__contains='"declared"').only("callback")
    return [words % {"name": display.text(schedule.callback)} for schedule in declared]


RESET = Control(
    "reset_state",
    _("Reset the state"),
    _("State reset"),
    _reset,
    lambda instance: instance.has_state and registry.agents.find(instance.label) is not None,
    _("The state goes back to the initial state of its class. Connected clients are told."),
    for_selection=False,
)
DESTROY = Control(
    "destroy",
    _("Destroy"),
    _("Destroyed"),
    lambda instance: write(lambda: deletion.destroy(instance.address)),
    lambda instance: True,
    _("Its state and all its schedules, runs and fibers are deleted, finished or not."),
    permission="destroy",
    is_destructive=True,
    removes=True,
    cautions=_of_declared_schedules,
    for_selection=False,
)


class LabelFilter(filters.AgentFilter):
    field = "label"


class UseFilter(filters.DateFilter):
    field = "used_at"


class AgentAdmin(PageAdmin):
    body = "agent"
    controls = [RESET, DESTROY]
    excerpted = ["encoded_state"]
    ordering = ["-used_at"]
    list_display = ["instance", "state", "used"]
    sortable_by = ["used"]
    list_filter = [LabelFilter, UseFilter]
    search_fields = ["name"]
    search_help_text = _("A class, a name, or both as in Shop/berlin.")

    def has_destroy_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """As in Django, deleting a thing takes the permission for all that goes with it."""
        names = ("agentinstance", "workflowrun", "fiber", "schedule")
        return request.user.has_perms([f"django_agents.delete_{name}" for name in names])

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        recent = search.newest_contain(rows, term, ["label", "name"], by="used_at")
        return search.of_agent(term, "label", "name") | recent

    def for_list(self, rows: QuerySet[Any]) -> Any:
        return stored.with_excerpts(rows, ["encoded_state"], LONGEST_LISTED_STATE)

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        """Links from work carry an address, as an instance with no state may have no row."""
        if (address := address_in(object_id)) is None:
            return super().get_object(request, object_id)
        blank = AgentInstance(id=address.id, label=address.label, name=address.name)
        return super().get_object(request, address.id) or blank

    def badge(self, row: Any) -> str:
        is_known = registry.agents.find(row.label) is not None
        return "" if is_known else display.badge("waiting", gettext("Not in this code"))

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        links, address = self.links(request), row.address
        title, encoded = gettext("State"), getattr(row, "encoded_state_excerpt", None)
        if encoded is None:
            title = gettext("Initial state")
            encoded = display.unless_damaged(lambda: _initial_state(row)) or "null"
        work: list[tuple[str, QuerySet[Any]]] = [
            (gettext("Schedules"), Schedule.with_hooks.of(address)),
            (gettext("Runs"), WorkflowRun.objects.of(address).filter(continued_as=None)),
            (gettext("Fibers"), Fiber.objects.of(address)),
        ]
        return {
            "history": self.url(request, "history", row.pk) if row.used_at else "",
            "values": [(title, stored.plain(encoded) or stored.Shown("null"))],
            "related": [
                related(links, name, rows.order_by("-pk"), instance=token_of(address))
                for name, rows in work
            ],
            "facts": display.facts(
                (gettext("Class"), display.text(row.label)),
                (gettext("Name"), display.text(row.name)),
                (gettext("Last changed"), display.moment(row.used_at)),
            ),
        }

    @admin.display(description=_("agent"))
    def instance(self, row: AgentInstance) -> str:
        return display.with_note(display.text(row.name), display.text(row.label))

    @admin.display(description=_("state"))
    def state(self, row: Any) -> str:
        if row.encoded_state_excerpt is None:
            return gettext("Initial state")
        excerpt = display.text(masked(row.encoded_state_excerpt), LONGEST_LISTED_STATE)
        return format_html("<code>{}</code>", excerpt)

    @admin.display(description=_("last changed"), ordering="used_at")
    def used(self, row: AgentInstance) -> str:
        return display.relative(row.used_at)
