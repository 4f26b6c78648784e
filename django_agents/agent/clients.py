"""What an agent overrides to have clients, and `@rpc`."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from django_agents.core.errors import InvalidType
from django_agents.core.methods import placeholder
from django_agents.core.names import type_name
from django_agents.live.connection import Connection

F = TypeVar("F", bound=Callable[..., Any])


class ClientHooks:
    """Each of these may be `async def`."""

    @placeholder
    def can_connect(self, user: Any, scope: Any) -> Any:
        """Whether `user` may see all that this instance sends, and call its `@rpc` methods."""
        return False

    @placeholder
    def can_set_state(self, user: Any) -> Any:
        """Whether a connected `user` may replace the state. Asked at every write."""
        return False

    @placeholder
    def on_connect(self, connection: Connection) -> Any:
        """A client has connected, and has been sent the present state of things."""

    @placeholder
    def on_message(self, connection: Connection, message: Any) -> Any:
        """A client has sent JSON that is neither a state nor a call."""

    @placeholder
    def on_close(self, connection: Connection) -> Any:
        """A client has gone. This is not called if the web server is killed."""


def rpc(method: F) -> F:
    """Let connected clients call this method of an agent. A generator streams what it yields."""
    if not inspect.isfunction(method):
        raise InvalidType(
            f"@rpc goes on a method, not on {type_name(method)}. "
            "Put it below @staticmethod or @classmethod."
        )
    method.is_rpc = True  # type: ignore[attr-defined]
    return method


def is_rpc(cls: type, name: str) -> bool:
    member = inspect.getattr_static(cls, name, None)
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    return inspect.isfunction(function) and getattr(function, "is_rpc", False) is True
