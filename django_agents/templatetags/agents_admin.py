"""Puts the overview on the admin's index page of the app, whose view is Django's own."""

from typing import Any

from django import template

register = template.Library()


@register.inclusion_tag("admin/django_agents/overview_frame.html", takes_context=True)
def agents_overview(context: template.RequestContext) -> dict[str, Any]:
    # Tag libraries are loaded even in projects that have no admin.
    from django_agents.admin import overview
    from django_agents.admin.links import Links

    request: Any = context.request
    links = Links(request.resolver_match.func.admin_site, request)
    return {"app_list": context["app_list"], **overview.whole(links)}
