"""The app's questions about tenants, answered from django-tenants.

A tenant's key is its primary key. So its work follows a renamed schema, and is not inherited by a
new tenant that takes the name of a deleted one.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from io import BytesIO
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.handlers.asgi import ASGIRequest
from django.db import connections
from django.db.models import BooleanField, Func, Model
from django.http import Http404
from django.urls import get_urlconf, set_urlconf
from django.utils.module_loading import import_string

from django_agents.contrib.tenants import schemas
from django_agents.core.errors import InvalidArgument, MiddlewareFailed, NonRetryableError
from django_agents.core.methods import lazy_module
from django_agents.core.names import quoted
from django_agents.core.tenancy import HEADER, Tenancy
from django_agents.core.work import Work

# Only a project that has django-tenants uses these. Any other is told so by `__init__`.
utils: Any = lazy_module("django_tenants.utils")
main: Any = lazy_module("django_tenants.middleware.main")

# These are called by other code, and stay in the tenant that it is in.
NESTED = ("step", "undo", "rpc")
HAS_SCHEMA = Func(
    "schema_name",
    template="to_regnamespace(quote_ident(%(expressions)s)) IS NOT NULL",
    output_field=BooleanField(),
)


class TenantMiddleware(Tenancy):
    """Runs work in the schema in which it was started, and keeps each approval to its tenant."""

    def __init__(self) -> None:
        if not apps.is_installed("django_tenants") or not schemas.are_carried():
            raise ImproperlyConfigured(
                'It needs "django_tenants" in INSTALLED_APPS, and the ENGINE of django-tenants.'
            )

    def has_member(self, tenant: Any, user: Any) -> bool:
        """Whether `user` may see and decide the approvals of `tenant`. For users in `public`."""
        return True

    def headers(self) -> dict[str, str]:
        return {HEADER: tenant} if (tenant := self.current()) else {}

    def around(self, work: Work) -> AbstractContextManager[object]:
        is_nested = work.kind in NESTED and schemas.is_in_block()
        return self.use(self.current() if is_nested else work.headers.get(HEADER, ""))

    def current(self) -> str:
        tenant = _current()
        return "" if tenant is None else str(tenant.pk)

    @contextmanager
    def use(self, tenant: str) -> Iterator[None]:
        urlconf = get_urlconf()
        with schemas.block():
            _connection().set_schema_to_public()
            if tenant:
                _connection().set_tenant(_load(tenant))
            request = SimpleNamespace(tenant=_connection().tenant, urlconf=None)
            main.TenantMainMiddleware.setup_url_routing(request, force_public=not tenant)
            set_urlconf(request.urlconf)
            try:
                yield
            finally:
                set_urlconf(urlconf)

    def of_socket(self, scope: Any) -> str | None:
        """Asks the project's own middleware, so that a socket and its page agree."""
        request = ASGIRequest({**scope, "method": "GET"}, BytesIO())
        with self.use(""):
            try:
                for cls in _request_middleware():
                    if cls(lambda request: None).process_request(request) is not None:
                        return None
            except Http404:
                return None
            return self.current()

    def admits(self, user: Any) -> bool:
        return (tenant := _current()) is None or self.has_member(tenant, user)

    def site_url(self, configured: str) -> str | None:
        if (tenant := _current()) is None:
            return configured
        if (domain := tenant.get_primary_domain()) is None:
            return None
        if prefix := utils.get_subfolder_prefix():
            return f"{configured}/{prefix}/{domain.domain}"
        site = urlsplit(configured)
        return site._replace(netloc=domain.domain + (f":{site.port}" if site.port else "")).geturl()


def _connection() -> Any:
    return connections[utils.get_tenant_database_alias()]


def _tenants() -> Any:
    return utils.get_tenant_model()._base_manager.using(utils.get_tenant_database_alias())


def _current() -> Any:
    """None in the public schema."""
    tenant = _connection().tenant
    if tenant.schema_name == utils.get_public_schema_name():
        return None
    if isinstance(tenant, Model):
        return tenant
    # `schema_context` knows only a name.
    if getattr(tenant, "agents_row", None) is None:
        tenant.agents_row = _tenants().filter(schema_name=tenant.schema_name).first()
    if tenant.agents_row is None:
        raise InvalidArgument(f"No tenant has the schema {quoted(tenant.schema_name)}.")
    return tenant.agents_row


def _load(key: str) -> Any:
    tenant = _tenants().annotate(agents_has_schema=HAS_SCHEMA).filter(pk=key).first()
    if tenant is None:
        label = utils.get_tenant_model()._meta.label
        raise NonRetryableError(f"Its tenant, {label} {key}, has been deleted.")
    # PostgreSQL would pass over it in silence, and use the tables in `public`.
    if not tenant.agents_has_schema:
        raise MiddlewareFailed(f"The schema {quoted(tenant.schema_name)} does not exist.")
    return tenant


def _request_middleware() -> list[Any]:
    classes = [one for one in map(import_string, settings.MIDDLEWARE) if isinstance(one, type)]
    own = [cls for cls in classes if issubclass(cls, main.TenantMainMiddleware)]
    return own or [main.TenantMainMiddleware]
