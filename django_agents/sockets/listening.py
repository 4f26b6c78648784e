"""`agent.listen`: a client without a socket, whose frames server code iterates over."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import PermissionDenied
from django.db import connections
from django.http import HttpRequest

from django_agents.agent import Agent
from django_agents.core import greenlets
from django_agents.core.conf import conf
from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import AgentsError, InvalidType
from django_agents.core.methods import is_overridden
from django_agents.core.names import type_name
from django_agents.live.connection import Connection
from django_agents.sockets import codes
from django_agents.sockets.client import Client
from django_agents.sockets.outbox import Outbox
from django_agents.sockets.snapshots import MOST_OF_A_KIND, Resume
from django_agents.workflows.models import UNFINISHED

RESUME_SECONDS = 0.25


def listen(
    agent: Agent, after: int | str | None, request: HttpRequest | None, heartbeat: Duration | None
) -> AsyncGenerator[Any, None]:
    """Not a generator itself, so that a bad argument raises where it is given."""
    if not is_overridden(type(agent), "can_connect"):
        raise AgentsError(
            f"{type(agent).__name__} sends no frames, as it has no can_connect. Give it one, "
            "which may return False."
        )
    if not isinstance(after, int | str | None):
        raise InvalidType(f"after must be an event's seq, not {type_name(after)}.")
    if request is not None and not hasattr(request, "scope"):
        raise InvalidType(
            f"listen() needs a request from an ASGI server like Daphne, not {type_name(request)}."
        )
    seconds = "" if heartbeat is None else to_timedelta(heartbeat, "heartbeat").total_seconds()
    query = {"after": ["" if after is None else str(after)], "heartbeat": [str(seconds)]}
    resume = Resume.from_query(query)
    greenlets.keep_loops_apart()
    return _for_server(agent, resume) if request is None else _for_request(agent, resume, request)


class Pipe:
    """Takes a transport's place. It holds one frame, so the backlog stays in the outbox."""

    def __init__(self) -> None:
        self.texts: asyncio.Queue[str | None] = asyncio.Queue(1)

    async def send(self, text: str) -> None:
        await self.texts.put(text)

    async def close(self, code: int, reason: str) -> None:
        await self.texts.put(None)


async def _for_server(agent: Agent, resume: Resume) -> AsyncGenerator[Any, None]:
    """A client that falls behind is closed. Like agents.js, this then resumes."""
    while True:
        async with _client(agent, None, {}) as (client, pipe):
            await client.subscribe(resume)
            if resume.after is None:
                resume = replace(resume, after=client.feed.first_seq)
            while (text := await pipe.texts.get()) is not None:
                resume = _past(resume, frame := json.loads(text))
                yield frame
        await asyncio.sleep(RESUME_SECONDS)


async def _for_request(agent: Agent, resume: Resume, request: Any) -> AsyncGenerator[Any, None]:
    """It ends where a socket would be closed. The browser resumes, with the login that it has."""
    user = getattr(request, "user", None)
    scope = {**request.scope, "user": user, "cookies": request.COOKIES}
    if hasattr(request, "session"):
        scope["session"] = request.session
    async with _client(agent, user, scope) as (client, pipe):
        if not await client.admit():
            if client.outbox.close_code == codes.REFUSED:
                raise PermissionDenied
            raise AgentsError("The login cannot be checked. The log has the cause.")
        await client.subscribe(resume)
        is_first = True
        while (text := await pipe.texts.get()) is not None:
            yield json.loads(text)
            if is_first:  # By now the middleware is done too.
                is_first = False
                await sync_to_async(_close_connections)()


@asynccontextmanager
async def _client(agent: Agent, user: Any, scope: Any) -> AsyncIterator[tuple[Client, Pipe]]:
    outbox = Outbox(pipe := Pipe())
    connection = Connection(user, scope, outbox)
    if conf.has_tenants:
        connection._tenant = await sync_to_async(conf.tenancy.current)()
    client = Client(agent, connection, outbox)
    sending = asyncio.create_task(outbox.serve())
    try:
        yield client, pipe
    finally:
        sending.cancel()
        client.leave()


def _past(resume: Resume, frame: Any) -> Resume:
    """Where to resume after this frame. A broadcast may look like anything."""
    match frame:
        case {"type": "workflow_event" | "position" | "gap", "seq": int(seq)}:
            return replace(resume, after=seq, wants_position=False)
        case {"type": "stream", "stream": str(stream), "index": int(index)}:
            resume.note_chunks(stream, index + 1)
        case {"type": "gap", "stream": str(stream), "index": int(index)}:
            resume.note_chunks(stream, index)
        case {"type": "stream_reset", "stream": str(stream)}:
            resume.note_chunks(stream, 0)
        case {"type": "stream_end" | "gap", "stream": str(stream)}:
            resume.streams.pop(stream.partition("-")[0], None)
        case {"type": "workflow_status", "workflow_id": str(id), "status": str(status)}:
            _follow(resume.workflow_ids, id, status)
        case {"type": "fiber_status", "fiber_id": int(pk), "status": str(status)}:
            _follow(resume.fiber_ids, pk, status)
    return resume


def _follow(ids: list[Any], id: Any, status: str) -> None:
    if id in ids:
        ids.remove(id)
    if status in UNFINISHED:
        ids.append(id)
        del ids[:-MOST_OF_A_KIND]


def _close_connections() -> None:
    """Django would hold the request's until the response has ended, which may take hours."""
    for current in connections.all(initialized_only=True):
        if not current.in_atomic_block:
            current.close()
