"""For django-tenants: work runs in the schema in which it was started."""

from django_agents.contrib.tenants.middleware import TenantMiddleware

__all__ = ["TenantMiddleware"]
