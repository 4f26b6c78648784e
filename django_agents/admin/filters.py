"""Filters whose choices come from the code, so that showing them reads no table."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import formats, timezone
from django.utils.translation import gettext_lazy as _

from django_agents.admin import failure_groups
from django_agents.admin.links import address_in
from django_agents.core import registry
from django_agents.database.clock import clock
from django_agents.database.models import owned_by
from django_agents.pages import display
from django_agents.workflows import workflow_classes

Choices = list[tuple[str, Any]]


class Filter(SimpleListFilter):
    parameter_name: str
    field: str
    meanings: Mapping[str, tuple[Any, Any]] = {}  # By value: its label, and what it stands for.

    def options(self, model: Any) -> Choices:
        return [(value, label) for value, (label, _meaning) in self.meanings.items()]

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(**{self.field: value})

    def name_of(self, value: str) -> str | None:
        """What to call a value that is not among the options. None refuses it."""
        return None

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        choices, value = self.options(model_admin.model), self.value()
        if not value or value in dict(choices):
            return choices
        if (name := self.name_of(value)) is None:
            raise IncorrectLookupParameters(self.parameter_name)
        return [*choices, (value, display.text(name))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> Any:
        value = self.value()
        return self.narrow(queryset, value) if value else queryset

    @property
    def other_parameters(self) -> list[tuple[str, Any]]:
        given = self.request.GET.items()
        return [(key, value) for key, value in given if key not in (self.parameter_name, "p")]


class StatusFilter(Filter):
    title = _("status")
    parameter_name = field = "status"

    def options(self, model: Any) -> Choices:
        return list(model.Status.choices)


class WorkflowFilter(Filter):
    title = _("workflow")
    parameter_name = field = "workflow"
    classes: "registry.Registry[Any]" = workflow_classes

    def options(self, model: Any) -> Choices:
        return [(label, display.text(label)) for label in self.classes.labels()]

    def name_of(self, value: str) -> str:
        return value


class AgentFilter(WorkflowFilter):
    title = _("agent")
    parameter_name = "agent"
    classes = registry.agents
    field = "agent_label"


class InstanceFilter(Filter):
    """Shown only once a link from an agent's page has set it."""

    title = _("agent instance")
    parameter_name = "instance"

    def name_of(self, value: str) -> str | None:
        address = address_in(value)
        return None if address is None else str(address)

    def narrow(self, rows: Any, value: str) -> Any:
        address = address_in(value)
        return rows.of(address) if hasattr(rows, "of") else rows.filter(**owned_by(address))


class ErrorFilter(Filter):
    title = _("error")
    parameter_name = "error"
    template = "admin/django_agents/error_filter.html"

    def has_output(self) -> bool:
        return True

    def name_of(self, value: str) -> str:
        return value

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(failure_groups.with_error(rows.model, value))


class FailureFilter(Filter):
    """Shown only once a link from the page of failures has set it."""

    title = _("group of failures")
    parameter_name = "failure"

    def name_of(self, value: str) -> str | None:
        return None if (key := failure_groups.Key.decode(value)) is None else str(key)

    def narrow(self, rows: Any, value: str) -> Any:
        key = failure_groups.Key.decode(value)
        if key is None or failure_groups.KINDS[key.kind].model is not rows.model:
            raise IncorrectLookupParameters(self.parameter_name)
        return key.narrow(rows)


class DateFilter(Filter):
    title = _("date")
    parameter_name = "date"
    template = "admin/django_agents/date_filter.html"
    field = "created_at"
    looks_ahead = False
    meanings = {
        "hour": (_("Past hour"), timedelta(hours=1)),
        "day": (_("Past 24 hours"), timedelta(days=1)),
        "week": (_("Past 7 days"), timedelta(days=7)),
    }

    def name_of(self, value: str) -> str | None:
        return display.unless_damaged(lambda: formats.date_format(_day(value)[0].date()))

    def narrow(self, rows: Any, value: str) -> Any:
        if value not in self.meanings:
            start, end = _day(value)
            within = {f"{self.field}__gte": start, f"{self.field}__lt": end}
        elif self.looks_ahead:
            within = {f"{self.field}__lte": clock.now() + self.meanings[value][1]}
        else:
            within = {f"{self.field}__gte": clock.now() - self.meanings[value][1]}
        rows = rows.filter(**within)
        sign = "" if self.looks_ahead else "-"
        return rows if rows.query.order_by else rows.order_by(sign + self.field, f"{sign}pk")


def _day(text: str) -> tuple[datetime, datetime]:
    start = datetime.combine(date.fromisoformat(text.strip()), time.min)
    if not 1 < start.year < date.max.year:  # Another zone's day would overflow.
        raise ValueError(text)
    return timezone.make_aware(start), timezone.make_aware(start + timedelta(days=1))
