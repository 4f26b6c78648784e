"""A socket's session: who it says the user is, and what it holds later on."""

import copy
from types import SimpleNamespace
from typing import Any

from channels.auth import AuthMiddleware
from channels.db import database_sync_to_async
from django.contrib import auth

from django_agents.core.conf import conf
from django_agents.sockets import threads

TENANT = "django_agents.tenant"


async def tenant_of(scope: Any) -> str | None:
    """None for an address that is nobody's."""
    if conf.has_tenants and TENANT not in scope:
        scope[TENANT] = await threads.run(threads.admitting, conf.tenancy.of_socket, scope)
    tenant: str | None = scope.get(TENANT, "")
    return tenant


class UserMiddleware(AuthMiddleware):
    """Channels' own ignores `SECRET_KEY_FALLBACKS`, and flushes a session that rests on one."""

    async def resolve_scope(self, scope: Any) -> None:
        tenant = await tenant_of(scope)
        session = {} if tenant is None else scope["session"]  # The consumer refuses it.
        scope["user"]._wrapped = await database_sync_to_async(_user_of)(session, tenant or "")


def _user_of(session: Any, tenant: str) -> Any:
    with conf.tenancy.use(tenant):
        request: Any = SimpleNamespace(session=_WithFixedKey(session))
        return auth.get_user(request)


class _WithFixedKey(dict[str, Any]):
    def __init__(self, session: Any) -> None:
        super().__init__(session.items())
        self.flush = lambda: session.flush()

    def cycle_key(self) -> None:
        """A socket cannot give the browser a new cookie. Its next request does that."""


class Rereader:
    """Reads a session anew for `can_connect`, and leaves the one that hooks have as it is."""

    def __init__(self, session: Any) -> None:
        is_read = getattr(session, "accessed", False)
        self._at_first = copy.deepcopy(dict(session.items())) if is_read else {}

    def reread(self, session: Any) -> Any:
        """What is stored now, with what this socket's own code has changed."""
        fresh = session.__class__(session.session_key)  # Loaded only if it is read.
        if session.modified:
            own = dict(session.items())
            fresh.update(
                {key: new for key, new in own.items() if self._at_first.get(key, ...) != new}
            )
            for key in self._at_first.keys() - own.keys():
                fresh.pop(key, None)
        return fresh
