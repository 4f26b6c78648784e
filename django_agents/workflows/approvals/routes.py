"""Where the project serves an approval's page. Each path is empty if it does not."""

from typing import Any

from django.conf import settings
from django.urls import NoReverseMatch, get_urlconf, reverse


def on_the_site(pk: int) -> str:
    return _path("django_agents:approval", pk)


def in_the_admin(pk: int) -> str:
    return _path("admin:django_agents_approval_change", pk)


def page_for(user: Any, pk: int) -> str:
    return on_the_site(pk) or (in_the_admin(pk) if getattr(user, "is_staff", True) else "")


def _path(name: str, pk: int) -> str:
    try:
        has_urls = get_urlconf() or getattr(settings, "ROOT_URLCONF", "")
        return reverse(name, args=[pk]) if has_urls else ""
    except NoReverseMatch:
        return ""
