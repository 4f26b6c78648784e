"""What a socket and `agent.listen` share: admitting a client, and keeping its outbox filled."""

import asyncio
from typing import Any

from django_agents.agent import Agent
from django_agents.live.connection import Connection
from django_agents.sockets import threads
from django_agents.sockets.access import Access
from django_agents.sockets.feed import Feed
from django_agents.sockets.outbox import Outbox
from django_agents.sockets.reader import Reader
from django_agents.sockets.snapshots import Resume, Snapshot


class Client:
    def __init__(self, agent: Agent, connection: Connection, outbox: Outbox) -> None:
        self.connection = connection
        self.outbox = outbox
        self.access = Access(agent, connection, outbox)
        self.feed = Feed(agent, connection, outbox, self.access.disconnect)
        self._reader: Reader | None = None
        self._tasks: list[asyncio.Task[Any]] = []

    async def admit(self) -> bool:
        """Ask `can_connect`, now and for as long as the client stays."""
        if is_admitted := await self.access.begin():
            self._tasks.append(asyncio.create_task(self.access.watch()))
        return is_admitted

    async def subscribe(self, resume: Resume) -> Reader:
        """Send the greeting, and from then on each live frame."""
        reader, admitted = Reader.enter(self.feed)
        self._reader = reader
        await admitted
        snapshot = await threads.run(
            threads.admitting, Snapshot, self.feed.agent, resume, tenant=self.connection._tenant
        )
        await reader.catch_up()
        self.feed.begin(snapshot)
        if resume.heartbeat is not None:
            self._tasks.append(asyncio.create_task(self._beat(resume.heartbeat)))
        return reader

    def unsubscribe(self) -> None:
        """Its login is still checked, since what it has sent may not have been acted on yet."""
        for task in self._tasks:
            task.cancel()
        if self._reader is not None:
            self._reader.leave(self.feed)
            self._reader = None

    def leave(self) -> None:
        self.unsubscribe()
        self.access.leave()

    async def _beat(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            self.outbox.put_frame(type="agents_heartbeat")
