"""Checks of the project's settings."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from django.apps import apps
from django.conf import settings
from django.core import checks

from django_agents.core.conf import DEFAULTS, conf
from django_agents.core.errors import AgentsError
from django_agents.core.names import quoted, suggest
from django_agents.workflows.approvals import routes

Messages = list[checks.CheckMessage]

# How long channels-redis blocks on one read, and how long redis-py 8 lets a read take.
REDIS_WAIT_SECONDS = 5


def check_settings(**_: Any) -> Messages:
    given = getattr(settings, "DJANGO_AGENTS", {})
    if not isinstance(given, Mapping):
        message = f"DJANGO_AGENTS must be a dict, not {type(given).__name__}."
        hint = 'Write it like DJANGO_AGENTS = {"WORKER_TIMEOUT": 30}, with no comma after it.'
        return [checks.Error(message, hint, id="django_agents.E002")]
    found: Messages = []
    for key in given:
        if key not in DEFAULTS:
            message = f"DJANGO_AGENTS has an unknown key, {quoted(str(key))}."
            hint = suggest(str(key), DEFAULTS).strip() or f"The keys are {', '.join(DEFAULTS)}."
            found.append(checks.Error(message, hint, id="django_agents.E001"))
            continue
        try:
            getattr(conf, key.lower())
        except AgentsError as error:
            hint = f"Correct it, or leave it out for the default, {DEFAULTS[key]!r}."
            found.append(checks.Error(str(error), hint, id="django_agents.E002"))
    return found


def check_requirements(**_: Any) -> Messages:
    found: Messages = []
    if not settings.USE_TZ:
        message = "django_agents needs time zone support, or clock changes would move due times."
        found.append(checks.Error(message, "Set USE_TZ = True.", id="django_agents.E003"))
    if not apps.is_installed("django.contrib.auth"):
        message = "django_agents needs django.contrib.auth, for approvers and permissions."
        hint = 'Add "django.contrib.auth" and "django.contrib.contenttypes" to INSTALLED_APPS.'
        found.append(checks.Error(message, hint, id="django_agents.E004"))
    return found


def check_approval_emails(**_: Any) -> Messages:
    found: Messages = []
    with suppress(AgentsError):  # `check_settings` reports it.
        # Each type of tenant may have URLs of its own.
        is_unknown = conf.has_tenants and not getattr(settings, "ROOT_URLCONF", "")
        if conf.approval_emails and not (
            is_unknown or routes.on_the_site(1) or routes.in_the_admin(1)
        ):
            message = "APPROVAL_EMAILS is on, but no page for them to link to is served."
            hint = 'Add path("", include("django_agents.urls")) or admin.site.urls to the URLs.'
            found.append(checks.Error(message, hint, id="django_agents.E006"))
        if conf.approval_emails and not conf.site_url:
            message = "APPROVAL_EMAILS is on, but without SITE_URL their links lead nowhere."
            hint = 'Add "SITE_URL": "https://example.com" to DJANGO_AGENTS.'
            found.append(checks.Error(message, hint, id="django_agents.E005"))
    return found


def check_channel_layers(**_: Any) -> Messages:
    layer = getattr(settings, "CHANNEL_LAYERS", {}).get("default", {})
    if layer.get("BACKEND") != "channels_redis.core.RedisChannelLayer":
        return []
    hosts = layer.get("CONFIG", {}).get("hosts") or [{}]
    if not any(map(_times_out_when_idle, hosts)):
        return []
    message = f"The Redis channel layer will drop sockets after {REDIS_WAIT_SECONDS} idle seconds."
    hint = (
        'Write each of its hosts as {"address": "redis://...", "socket_timeout": 15}, '
        'or use the backend "channels_redis.pubsub.RedisPubSubChannelLayer".'
    )
    return [checks.Warning(message, hint, id="django_agents.W007")]


def _times_out_when_idle(host: Any) -> bool:
    options = dict(host) if isinstance(host, Mapping) else {"address": host}
    try:
        if isinstance(address := options.get("address"), str):
            options |= parse_qsl(urlsplit(address).query)  # In redis-py, the URL wins.
        if "socket_timeout" not in options:
            return int(version("redis").partition(".")[0]) >= 8
        timeout = options["socket_timeout"]
        return timeout is not None and float(timeout) <= REDIS_WAIT_SECONDS
    except (PackageNotFoundError, TypeError, ValueError):
        return False  # The layer itself says what is wrong with it.
