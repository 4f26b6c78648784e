"""Stands in for django-tenants, which needs PostgreSQL. Unlike the program, this may change."""

from contextlib import contextmanager
from contextvars import ContextVar

from django_agents.core.tenancy import HEADER, Tenancy

tenant = ContextVar("tenant", default="")


@contextmanager
def inside(key):
    token = tenant.set(key)
    try:
        yield
    finally:
        tenant.reset(token)


class Tenants(Tenancy):
    def current(self):
        return tenant.get()

    def use(self, tenant):
        return inside(tenant)

    def headers(self):
        return {HEADER: tenant.get()} if tenant.get() else {}

    def around(self, work):
        return inside(work.headers.get(HEADER, ""))
