"""Approvals on the admin page of the object that they are about."""

from typing import Any

from django.contrib.admin.checks import BaseModelAdminChecks
from django.contrib.admin.options import InlineModelAdmin
from django.db.models import Prefetch
from django.forms import BaseModelFormSet, modelformset_factory
from django.http import HttpRequest

from django_agents.admin import inbox
from django_agents.admin.links import Links
from django_agents.models import Approval, ApprovalEntry
from django_agents.pages import display
from django_agents.pages.approvals import summary
from django_agents.workflows.approvals.models import DECISIONS

MOST_SHOWN = 50


class NoForms(BaseModelFormSet):  # type: ignore[type-arg]
    """An inline must have a formset. This one reads nothing from a POST, and saves nothing."""

    new_objects = changed_objects = deleted_objects = []
    links: Links

    def __init__(self, *args: Any, instance: Any, prefix: str, **kwargs: Any) -> None:
        super().__init__(prefix=prefix, queryset=Approval.objects.none())
        self.instance = instance

    @classmethod
    def get_default_prefix(cls) -> str:
        return "approvals"

    def is_valid(self) -> bool:
        return True

    def save(self, commit: bool = True) -> list[Any]:
        return []

    def rows(self) -> list[dict[str, Any]]:
        decisions = ApprovalEntry.objects.filter(action__in=DECISIONS)
        entries = Prefetch("entries", decisions.defer("encoded_metadata", "encoded_facts"))
        approvals = summary.for_list(inbox.visible(self.links.request).for_object(self.instance))
        return [
            {
                "link": self.links.to_row(approval),
                "badge": summary.badge(approval),
                "changes": summary.changes(approval),
                "time_left": summary.time_left(approval),
                "when": display.relative(
                    approval.expires_at if approval.is_overdue else approval.decided_at
                ),
                "by": summary.names(
                    e for e in approval.entries.all() if e.action == approval.status
                ),
                "reason": display.lines(approval.reason),
            }
            for approval in approvals.prefetch_related(entries).order_by("-pk")[:MOST_SHOWN]
        ]


class ApprovalInline(InlineModelAdmin):  # type: ignore[type-arg]
    """Lists the approvals whose `subject` is this object. Put it in a ModelAdmin's `inlines`."""

    model = Approval
    template = "admin/django_agents/approval_inline.html"
    checks_class = BaseModelAdminChecks  # The others look for a foreign key.
    can_delete = False

    class Media:
        css = {"all": ["django_agents/admin/fallback.css", "django_agents/admin/admin.css"]}

    def get_formset(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        formset: Any = modelformset_factory(Approval, formset=NoForms, fields=[], extra=0)
        formset.links = Links(self.admin_site, request)
        return formset

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return obj is not None and inbox.sees_any(request)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission
