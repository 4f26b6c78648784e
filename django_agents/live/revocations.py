"""The ends of access that no session or user row shows: `disconnect`, and signed-cookie logouts."""

import secrets
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.contrib.auth.signals import user_logged_in, user_logged_out
from django.contrib.sessions.backends import signed_cookies

from django_agents.core.address import Address
from django_agents.core.conf import conf
from django_agents.core.names import digest
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.live import frames
from django_agents.live.models import Revocation
from django_agents.live.publishing import publish
from django_agents.queue.fence import write

# A signed cookie changes with the session's data, so the login gets an id that stays.
LOGIN_ID = "_agents_login_id"
# Far longer than a socket stays open without a check.
KEPT_FOR = timedelta(minutes=50)


def key_of_user(address: Address, user_pk: Any) -> str:
    return digest("disconnect", address.id, _name_of(user_pk))


def key_of_login(user_pk: Any, login_id: str) -> str:
    """Logins that are older than the app have no id, and share a key for each user."""
    return digest("login", login_id) if login_id else digest("logins", _name_of(user_pk))


def _name_of(user_pk: Any) -> str:
    """The same key may be another person's in each tenant."""
    return digest(tenant, str(user_pk)) if (tenant := conf.tenancy.current()) else str(user_pk)


def disconnect(address: Address, user_pk: str) -> None:
    """The frame closes the sockets at once. The row reaches one that is just being admitted."""
    key = key_of_user(address, user_pk)

    def apply() -> None:
        _revoke(key, KEPT_FOR)
        publish(address, frames.disconnect(key))

    write(apply)


def tokens(keys: Sequence[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for some in chunks(keys):
        found.update(Revocation.objects.filter(pk__in=some).values_list("pk", "token"))
    return found


def follow_logins() -> None:
    user_logged_in.connect(_name_login)
    user_logged_out.connect(_revoke_login)


def _name_login(request: Any, **_: Any) -> None:
    session = getattr(request, "session", None)
    if isinstance(session, signed_cookies.SessionStore):
        session.setdefault(LOGIN_ID, secrets.token_urlsafe(12))


def _revoke_login(request: Any, user: Any, **_: Any) -> None:
    session = getattr(request, "session", None)
    if isinstance(session, signed_cookies.SessionStore) and user is not None:
        key = key_of_login(user.pk, session.get(LOGIN_ID, ""))
        write(lambda: _revoke(key, timedelta(seconds=session.get_session_cookie_age()) + KEPT_FOR))


def _revoke(key: str, kept_for: timedelta) -> None:
    row = Revocation(id=key, token=secrets.randbits(62), expires_at=clock.now() + kept_for)
    Revocation.objects.upsert([row], unique=["id"], update=["token", "expires_at"])
