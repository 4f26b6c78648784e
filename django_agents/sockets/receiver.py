"""Handles the frames that a connected client sends, in order."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from time import monotonic
from typing import Any

from django_agents.core import logs
from django_agents.core.errors import RpcError
from django_agents.core.logs import logger
from django_agents.core.methods import is_overridden
from django_agents.execution import state
from django_agents.execution.context import call_hook
from django_agents.sockets import codes, incoming, threads
from django_agents.sockets.calls import Answering, ClientExecution, failure, public_text
from django_agents.sockets.client import Client
from django_agents.sockets.incoming import Call, Message, Refusal, StateWrite
from django_agents.sockets.reader import Reader

MOST_CALLS = 32
MOST_WAITING_BYTES = 8 * 1024 * 1024
BYTES_PER_FRAME = 4096
# Reading a larger frame would hold up the event loop.
SMALL_FRAME_BYTES = 16 * 1024
CATCH_UP_SECONDS = 5


class Receiver:
    def __init__(self, client: Client, reader: Reader) -> None:
        self._agent = client.feed.agent
        self._connection = client.connection
        self._outbox = client.outbox
        self._feed = client.feed
        self._access = client.access
        self._reader = reader
        self._limiter = incoming.RateLimiter()
        # Each frame's text, whether the rate limit allowed it, and when it came. None is the end.
        self._inbox: asyncio.Queue[tuple[str | None, bool, float] | None] = asyncio.Queue()
        self._waiting_bytes = 0
        self._calls: set[asyncio.Task[None]] = set()
        self._numbers = count()

    def receive(self, text: str | None) -> None:
        """Queue a frame. `text` is None for a binary one."""
        if self._outbox.is_closed:
            return
        is_allowed = self._limiter.allow()
        self._waiting_bytes += len(text or "") + BYTES_PER_FRAME
        if len(text or "") > incoming.LARGEST_FRAME:
            self._outbox.close(codes.TOO_BIG, "A frame can have 1 MiB at most.")
        elif self._limiter.is_flooding:
            self._outbox.close(codes.FLOODING, "A socket can send 100 frames a second.")
        elif self._waiting_bytes > MOST_WAITING_BYTES:
            self._outbox.close(codes.TRY_AGAIN, "Frames came faster than the agent took them.")
        else:
            self._inbox.put_nowait((text, is_allowed, monotonic()))

    def end(self) -> None:
        self._inbox.put_nowait(None)

    async def serve(self) -> None:
        """What a client sent before it left is still acted on, unless its access has ended."""
        if not await self._call_hook("on_connect"):
            self._outbox.close(codes.SERVER_ERROR)
            self._inbox = asyncio.Queue()
            self.end()
        while (item := await self._inbox.get()) is not None:
            text, is_allowed, arrived_at = item
            frame = await self._parse(text, is_allowed)
            if isinstance(frame, Refusal) or await self._access.confirm(arrived_at):
                await self._act_on(frame)
            self._waiting_bytes -= len(text or "") + BYTES_PER_FRAME
        await self._call_hook("on_close")
        if self._calls:
            await asyncio.wait(self._calls)

    async def _parse(self, text: str | None, is_allowed: bool) -> incoming.Incoming:
        if len(text or "") <= SMALL_FRAME_BYTES:
            frame = incoming.parse(text)
        else:
            frame = await threads.run(threads.calling, incoming.parse, text)
        if is_allowed or isinstance(frame, Refusal):
            return frame
        return Refusal(incoming.TOO_FREQUENT, frame)

    async def _act_on(self, frame: incoming.Incoming) -> None:
        match frame:
            case Call() if len(self._calls) >= MOST_CALLS:
                error = f"A socket can have {MOST_CALLS} calls under way. Wait for one to end."
                self._outbox.put(failure(frame, error))
            case Call():
                is_extra = len(self._calls) >= threads.SHARE_OF_CALLING
                task = asyncio.create_task(self._answer(frame, is_extra))
                self._calls.add(task)
                task.add_done_callback(self._calls.discard)
            case StateWrite():
                await self._write_state(frame.state)
            case Message():
                if not await self._call_hook("on_message", frame.value):
                    error = "The message could not be handled. The server's log has the cause."
                    self._outbox.put_frame(type="error", error=error)
            case Refusal(error, Call() as call):
                self._outbox.put(failure(call, error))
            case Refusal(error, StateWrite()):
                self._feed.expect_own_state()
                self._refuse_state(error)
            case Refusal(error):
                self._outbox.put_frame(type="error", error=error)

    async def _answer(self, call: Call, is_extra: bool) -> None:
        pool = threads.overflow if is_extra else threads.calling
        notifications = self._reader.notifications
        text = await Answering(self._agent, self._connection, self._outbox, call).last_frame(pool)
        if self._reader.notifications != notifications:
            await self._catch_up()  # What the method sent comes before its result.
        await self._outbox.put_patiently(text)

    async def _write_state(self, value: Any) -> None:
        self._feed.expect_own_state()
        try:
            execution = self._execution("set_state", self._store_state, value)
            await threads.run(threads.calling, execution.call, tenant=self._connection._tenant)
        except RpcError as refusal:
            error = public_text(refusal)
        except Exception:
            logger.warning("%s refused a client's state", self._agent._address, exc_info=True)
            error = "The state was refused."
        else:
            return
        await self._catch_up()
        self._refuse_state(error)

    def _store_state(self, value: Any) -> None:
        if not call_hook(self._agent.can_set_state, self._connection.user):
            raise RpcError("This client may not set the state.")
        state.change(self._agent, state.replacing(value), self._connection)

    def _refuse_state(self, error: str) -> None:
        self._outbox.put_frame(type="cf_agent_state_error", error=error)
        self._feed.restore_state()

    async def _call_hook(self, name: str, *args: Any) -> bool:
        """False if the hook raised."""
        execution = self._execution(name, getattr(self._agent, name), self._connection, *args)
        try:
            if is_overridden(type(self._agent), name):
                await threads.run(threads.calling, execution.call, tenant=self._connection._tenant)
        except Exception:
            with logs.about(execution.work):
                logger.exception("%s.%s failed", self._agent._address, name)
            return False
        return True

    def _execution(self, name: str, function: Callable[..., Any], *args: Any) -> ClientExecution:
        identity = ("hook", next(self._numbers))
        call = partial(function, *args)
        return ClientExecution(self._agent, name, self._connection, identity, call)

    async def _catch_up(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._reader.catch_up(), CATCH_UP_SECONDS)
