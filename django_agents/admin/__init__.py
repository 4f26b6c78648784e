"""The app's pages in Django's admin."""

from django.contrib import admin

from django_agents.admin.approvals import ApprovalAdmin
from django_agents.admin.inline import ApprovalInline
from django_agents.models import Approval

__all__ = ["ApprovalInline", "register"]


def register(site: admin.AdminSite) -> None:
    """Add the pages to an admin site. The default site has them already."""
    site.register(Approval, ApprovalAdmin)


register(admin.site)
