"""Serves one WebSocket, from the handshake to the close.

It is a plain ASGI application. Channels' consumers fail when the channel layer does, and use one
shared thread for every message.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist, PermissionDenied
from django.http import Http404

from django_agents.agent import Agent
from django_agents.core import registry
from django_agents.core.errors import InvalidArgument
from django_agents.core.logs import logger
from django_agents.core.methods import is_overridden
from django_agents.core.names import MAX_NAME_LENGTH, kebab, printable
from django_agents.execution.context import call_hook
from django_agents.live.connection import Connection
from django_agents.sockets import codes, origins, threads
from django_agents.sockets.feed import Feed
from django_agents.sockets.outbox import Outbox
from django_agents.sockets.reader import Reader
from django_agents.sockets.receiver import Receiver
from django_agents.sockets.snapshots import Resume, Snapshot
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
        self._joined: tuple[Reader, Feed] | None = None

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
            self._leave()
            receiver.end()
            await serving
        finally:
            self._leave()
            for task in tasks:
                task.cancel()

    async def _listen(self, first: Awaitable[Any], receiver: Receiver) -> None:
        event = await first
        while event["type"] != "websocket.disconnect":
            receiver.receive(event.get("text"))
            event = await self._receive()

    def _leave(self) -> None:
        self._outbox.close(codes.NORMAL)
        if self._joined is not None:
            (reader, feed), self._joined = self._joined, None
            reader.leave(feed)

    async def _open(self) -> Receiver | None:
        """None if the client is refused. The outbox is then closed, with the reason."""
        try:
            agent = await self._admit()
            if agent is None:
                self._outbox.close(codes.REFUSED, "Refused.")
                return None
            try:
                resume = Resume.parse(self._scope.get("query_string", b""))
            except InvalidArgument as error:
                self._outbox.put_frame(type="error", error=str(error))
                self._outbox.close(codes.BAD_REQUEST, "The query string is wrong.")
                return None
            return await self._subscribe(agent, resume)
        except Exception:
            logger.exception("A socket for %s could not be opened", printable(self._scope["path"]))
            self._outbox.close(codes.SERVER_ERROR)
            return None

    async def _admit(self) -> Agent | None:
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
        return await threads.run(threads.admitting, self._authorize, cls, name)

    def _authorize(self, cls: type[Agent], name: str) -> Agent | None:
        agent = cls(name)
        try:
            is_allowed = call_hook(agent.can_connect, self._connection.user, self._scope)
        except (PermissionDenied, ObjectDoesNotExist, Http404):
            return None
        return agent if is_allowed else None

    async def _subscribe(self, agent: Agent, resume: Resume) -> Receiver | None:
        feed = Feed(agent, self._connection.id, self._outbox)
        reader, admitted = Reader.enter(feed)
        self._joined = reader, feed
        await admitted
        snapshot = await threads.run(threads.admitting, Snapshot, agent, resume)
        await reader.catch_up()
        feed.begin(snapshot)
        if self._outbox.is_closed:
            return None
        return Receiver(self._connection, self._outbox, feed, reader)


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
