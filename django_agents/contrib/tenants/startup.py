"""Called in every project that has django-tenants, so that a wrong set-up is named."""

from collections.abc import Collection
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core import checks
from django.db import Error, connections
from django_tenants import utils
from django_tenants.routers import TenantSyncRouter

from django_agents.contrib.tenants import TenantMiddleware, schemas
from django_agents.core.conf import conf
from django_agents.core.errors import AgentsError
from django_agents.database.routing import alias, connection
from django_agents.workflows import workflow_classes

Messages = list[checks.CheckMessage]


def start() -> None:
    if hasattr(connections[utils.get_tenant_database_alias()], "set_tenant"):
        schemas.carry()
        checks.register(check_apps, "django_agents")
        checks.register(check_middleware, "django_agents")
        checks.register(check_tables, checks.Tags.database)


def check_apps(**_: Any) -> Messages:
    shared, of_tenants = _lists_of_apps()
    is_here = alias() == utils.get_tenant_database_alias()
    is_right = _is_in("django_agents", shared) and not any(
        _is_in("django_agents", one) for one in of_tenants
    )
    if is_right or not is_here:
        return []
    message = "Workers look for work only in the public schema, so a tenant's would never run."
    hint = 'Put "django_agents" in SHARED_APPS, and not in TENANT_APPS.'
    return [checks.Error(message, hint, id="django_agents.E020")]


def check_middleware(**_: Any) -> Messages:
    try:
        tenancy = conf.tenancy
    except AgentsError:
        return []  # The check of the settings names it.
    if not conf.has_tenants:
        hint = (
            'Put "django_agents.contrib.tenants.TenantMiddleware" first in '
            'DJANGO_AGENTS["MIDDLEWARE"].'
        )
        message = "Tenants' work would run in the public schema"
        # Only a workflow asks for approval. Other projects may switch schemas in their own way.
        if not workflow_classes.labels():
            return [checks.Warning(f"{message}.", hint, id="django_agents.W021")]
        message += ", and all would share approvals."
        return [checks.Error(message, hint, id="django_agents.E021")]
    if not isinstance(tenancy, TenantMiddleware) or not apps.is_installed("django.contrib.auth"):
        return []
    labels = {get_user_model()._meta.app_label, "auth"}
    shared = {label for label in labels for one in _lists_of_apps()[1] if not _is_in(label, one)}
    if not shared or type(tenancy).has_member is not TenantMiddleware.has_member:
        return []
    message = (
        f"Tenants share the tables of {' and '.join(sorted(shared))}, so a member of a group "
        "would see and decide the approvals of every tenant."
    )
    hint = "Add that to TENANT_APPS, or use a subclass of TenantMiddleware with has_member()."
    return [checks.Error(message, hint, id="django_agents.E022")]


def check_tables(databases: Collection[str] | None = None, **_: Any) -> Messages:
    """Moving the app out of `TENANT_APPS` leaves its tables, which come first on the path."""
    if alias() not in (databases or ()) or alias() != utils.get_tenant_database_alias():
        return []
    table = apps.get_model("django_agents", "Alarm")._meta.db_table
    try:
        with connection().cursor() as cursor:
            cursor.execute("SELECT schemaname FROM pg_tables WHERE tablename = %s", [table])
            names = {name for [name] in cursor.fetchall()} - {utils.get_public_schema_name()}
        found = utils.get_tenant_model()._base_manager.filter(schema_name__in=names).first()
    except Error:
        return []  # The calling command reports the connection error.
    if found is None:
        return []
    message = (
        f'The schema "{found.schema_name}" has tables of django_agents. Its work would go there, '
        "and never run."
    )
    hint = "Drop the django_agents_* tables from every schema but the public one."
    return [checks.Error(message, hint, id="django_agents.E023")]


def _lists_of_apps() -> tuple[Collection[str], list[Collection[str]]]:
    """That of the public schema, and that of each type of tenant."""
    if not utils.has_multi_type_tenants():
        return getattr(settings, "SHARED_APPS", ()), [getattr(settings, "TENANT_APPS", ())]
    by_type = {name: one["APPS"] for name, one in utils.get_tenant_types().items()}
    return by_type.pop(utils.get_public_schema_name()), list(by_type.values())


def _is_in(label: str, names: Collection[str]) -> bool:
    return bool(TenantSyncRouter().app_in_list(label, names))
