"""The ASGI application and the URL route for agents' WebSockets."""

from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from channels.sessions import SessionMiddlewareStack
from django.apps import apps
from django.conf import settings
from django.urls import URLPattern, re_path
from django.urls.resolvers import RegexPattern

from django_agents.sockets.sessions import UserMiddleware
from django_agents.sockets.transport import SERVER_SEND

__all__ = ["application", "websocket_urlpatterns"]


async def _consumer(scope: Any, receive: Any, send: Any) -> None:
    # It needs the models, and `asgi.py` imports this module before they are loaded.
    from django_agents.sockets.consumer import consumer

    await consumer(scope, receive, send)


class _PrefixedPattern(RegexPattern):
    """Also matches under `FORCE_SCRIPT_NAME`. Channels strips only the server's `root_path`."""

    def match(self, path: str) -> Any:
        prefix = f"{settings.FORCE_SCRIPT_NAME or ''}".strip("/")
        return super().match(path.removeprefix(f"{prefix}/")) or super().match(path)


_ROUTE = _PrefixedPattern(r"^agents/(?P<agent>[^/]+)/(?P<name>[\s\S]+)\Z", is_endpoint=True)

websocket_urlpatterns: list[Any] = [URLPattern(_ROUTE, _consumer)]
"""The route to agents' sockets, for a `URLRouter` of your own."""


def application(http_app: Any) -> Any:
    """The ASGI application: `http_app`, and agents' sockets with the session's user."""
    anything_else: Any = re_path(r"", _consumer)  # type: ignore[arg-type]
    sockets: Any = URLRouter([*websocket_urlpatterns, anything_else])
    if apps.is_installed("django.contrib.auth"):
        sockets = SessionMiddlewareStack(UserMiddleware(sockets))

    async def websocket(scope: Any, receive: Any, send: Any) -> None:
        # A proxy may strip `root_path`. Django accepts that for HTTP, but Channels raises.
        root, path = scope.get("root_path", "").rstrip("/"), scope["path"]
        path = path if path.startswith(f"{root}/") else root + path
        await sockets({**scope, "path": path, SERVER_SEND: send}, receive, send)

    return ProtocolTypeRouter({"http": http_app, "websocket": websocket})
