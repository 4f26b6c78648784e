"""Serves one WebSocket, from the handshake to the close.

It is a plain ASGI application. Channels' consumers fail when the channel layer does, and use one
shared thread for every message.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.apps import apps

from django_agents.agent import Agent
from django_agents.core import registry
from django_agents.core.errors import InvalidArgument
from django_agents.core.logs import logger
from django_agents.core.methods import is_overridden
from django_agents.core.names import MAX_NAME_LENGTH, kebab, printable
from django_agents.live.connection import Connection
from django_agents.sockets import codes, origins, threads
from django_agents.sockets.access import REFUSED
from django_agents.sockets.client import Client
from django_agents.sockets.outbox import Outbox
from django_agents.sockets.receiver import Receiver
from django_agents.sockets.sessions import tenant_of
from django_agents.sockets.snapshots import Resume
from django_agents.sockets.transport import Send, Transport

Receive = Callable[[], Awaitable[Any]]


async def consumer(scope: Any, receive: Receive, send: Send) -> None:
    if (await receive())["type"] == "websocket.connect":
        await Socket(scope, receive, send).serve()


class Socket:
    def __init__(self, scope: Any, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._transport = Transport(scope, send)
        self._outbox = Outbox(self._transport)
        self._connection = Connection(scope.get("user") or _anonymous(), scope, self._outbox)
        self._client: Client | None = None

    async def serve(self) -> None:
        # A client cannot send before it is accepted, so an early event is a disconnect.
        first_event = asyncio.ensure_future(self._receive())
        opening = asyncio.create_task(self._open())
        tasks: list[asyncio.Future[Any]] = [first_event, opening]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if first_event.done() and first_event.result()["type"] == "websocket.disconnect":
                return
            receiver = await opening
            # Accept even to refuse: clients retry a failed handshake, but obey a close code.
            await self._transport.accept()
            tasks.append(sending := asyncio.create_task(self._outbox.serve()))
            if receiver is None:
                await sending
                return
            tasks.append(serving := asyncio.create_task(receiver.serve()))
            tasks.append(listening := asyncio.create_task(self._listen(first_event, receiver)))
            await asyncio.wait([sending, listening], return_when=asyncio.FIRST_COMPLETED)
            sending.cancel()
            self._stop_sending()
            receiver.end()
            await serving
        finally:
            self._stop_sending()
            if self._client is not None:
                self._client.leave()
            for task in tasks:
                task.cancel()

    async def _listen(self, first: Awaitable[Any], receiver: Receiver) -> None:
        event = await first
        while event["type"] != "websocket.disconnect":
            receiver.receive(event.get("text"))
            event = await self._receive()

    def _stop_sending(self) -> None:
        self._outbox.close(codes.NORMAL)
        if self._client is not None:
            self._client.unsubscribe()

    async def _open(self) -> Receiver | None:
        """None if the client is refused. The outbox is then closed, with the reason."""
        try:
            agent = await self._find_agent()
            if agent is None:
                self._outbox.close(codes.REFUSED, REFUSED)
                return None
            self._client = client = Client(agent, self._connection, self._outbox)
            if not await client.admit():
                return None
            try:
                resume = Resume.parse(self._scope.get("query_string", b""))
            except InvalidArgument as error:
                self._outbox.put_frame(type="error", error=str(error))
                self._outbox.close(codes.BAD_REQUEST, "The query string is wrong.")
                return None
            reader = await client.subscribe(resume)
            return None if self._outbox.is_closed else Receiver(client, reader)
        except Exception:
            logger.exception("A socket for %s could not be opened", printable(self._scope["path"]))
            self._outbox.close(codes.SERVER_ERROR)
            return None

    async def _find_agent(self) -> Agent | None:
        route = self._scope["url_route"]["kwargs"]
        cls, name = _class_at(route.get("agent")), route.get("name", "")
        if cls is None or len(name) > MAX_NAME_LENGTH:
            return None
        if origins.is_foreign(self._scope):
            logger.warning(
                "A socket from another origin was refused. If the site is yours, add it to "
                "CSRF_TRUSTED_ORIGINS."
            )
            return None
        if (tenant := await tenant_of(self._scope)) is None:
            return None
        self._connection._tenant = tenant
        # A subclass's __init__ may query.
        return await threads.run(threads.admitting, cls, name, tenant=tenant)


def _class_at(word: str | None) -> type[Agent] | None:
    named = (cls for cls in registry.agents if kebab(cls._label) == word)
    found = [cls for cls in named if issubclass(cls, Agent) and is_overridden(cls, "can_connect")]
    if len(found) > 1:
        labels = " and ".join(cls._label for cls in found)
        logger.error("%s have the same URL, so both are refused. Give one another label.", labels)
    return found[0] if len(found) == 1 else None


def _anonymous() -> Any:
    if not apps.is_installed("django.contrib.auth"):
        return None
    from django.contrib.auth.models import AnonymousUser

    return AnonymousUser()
