"""What the app asks of a library for tenants. This base answers for a project that has none.

A tenant is known by a key, which is text. Outside any tenant the key is empty.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django_agents.core.work import Middleware

HEADER = "django_agents.tenant"


class Tenancy(Middleware):
    """Its methods may query, so none is called on the event loop."""

    def current(self) -> str:
        """The tenant that the calling code is in."""
        return ""

    def use(self, tenant: str) -> AbstractContextManager[object]:
        """Be in `tenant` for a block. Raises `NonRetryableError` if it has been deleted."""
        return nullcontext()

    def within(self, tenant: str) -> AbstractContextManager[object]:
        """As `use`, at no cost to code that is there already."""
        return nullcontext() if tenant == self.current() else self.use(tenant)

    def of_socket(self, scope: Any) -> str | None:
        """The tenant that a WebSocket's address belongs to, or None if it is nobody's."""
        return ""

    def admits(self, user: Any) -> bool:
        """Whether `user` may take part in the approvals of the current tenant."""
        return True

    def site_url(self, configured: str) -> str | None:
        """`SITE_URL` for the current tenant, or None if it has no address."""
        return configured
