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
        decisions = ApprovalEntry.objects.filter(action__in=["approved", "rejected"])
        approvals = (
            inbox.visible(self.links.request)
            .for_object(self.instance)
            .defer(*inbox.BULKY)
            .prefetch_related(Prefetch("entries", decisions.defer("encoded_metadata")))
        )
        return [
            {
                "link": self.links.to_row(approval),
                "badge": inbox.badge(approval),
                "time_left": inbox.time_left(approval),
                "requested": display.relative(approval.created_at),
                "by": display.text(", ".join(e.user_name for e in approval.entries.all())),
                "reason": display.text(approval.reason),
            }
            for approval in approvals.order_by("-pk")[:MOST_SHOWN]
        ]


class ApprovalInline(InlineModelAdmin):  # type: ignore[type-arg]
    """Lists the approvals whose `subject` is this object. Put it in a ModelAdmin's `inlines`."""

    model = Approval
    template = "admin/django_agents/approval_inline.html"
    checks_class = BaseModelAdminChecks  # The others look for a foreign key.
    can_delete = False

    class Media:
        css = {"all": ["django_agents/admin/admin.css"]}

    def get_formset(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        formset: Any = modelformset_factory(Approval, formset=NoForms, fields=[], extra=0)
        formset.links = Links(self.admin_site, request)
        return formset

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return obj is not None and (inbox.sees_all(request) or inbox.is_approver(request))

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission
