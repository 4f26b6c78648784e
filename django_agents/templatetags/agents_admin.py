"""The tags that only the app's own templates use."""

import re
from typing import Any

from django import template
from django.utils.html import format_html
from django.utils.safestring import mark_safe

register = template.Library()


@register.simple_block_tag(takes_context=True)
def with_nonce(context: template.Context, content: str) -> str:
    """Gives the scripts and links in it the CSP nonce. Django has a tag for that only from 6.1."""
    if (nonce := context.get("csp_nonce")) is None:  # It is false until it has been used.
        return content
    attribute = format_html(' nonce="{}"', nonce)
    return mark_safe(re.sub(r"<(script|link)(?=[\s>])", lambda tag: tag[0] + attribute, content))


@register.inclusion_tag("admin/django_agents/overview_frame.html", takes_context=True)
def agents_overview(context: template.RequestContext) -> dict[str, Any]:
    """For the admin's index page of the app, whose view is Django's own."""
    # Tag libraries are loaded even in projects that have no admin.
    from django_agents.admin import overview
    from django_agents.admin.links import Links

    request: Any = context.request
    links = Links(request.resolver_match.func.admin_site, request)
    return {"app_list": context["app_list"], **overview.whole(links)}
