"""One call of an `@rpc` method. It runs on a thread, and answers through the socket's outbox."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future, wait
from contextlib import aclosing, closing
from typing import Any

from django.utils import timezone

from django_agents.agent import Agent
from django_agents.agent.decorators import is_rpc
from django_agents.core import logs, plain_json
from django_agents.core.errors import RpcError
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.names import quoted, suggest
from django_agents.core.work import Work
from django_agents.execution import defaults
from django_agents.execution.attempt import Attempt
from django_agents.execution.context import ABANDON_CHECK_SECONDS, Execution
from django_agents.live.connection import Connection
from django_agents.live.frames import encode
from django_agents.sockets import threads
from django_agents.sockets.incoming import Call
from django_agents.sockets.outbox import Outbox


class ClientExecution(Execution):
    """`current()` in code that a client set off."""

    ends_with_socket = False

    def __init__(
        self,
        agent: Agent,
        method: str,
        connection: Connection,
        identity: tuple[str | int, ...],
        function: Callable[[], Any],
    ) -> None:
        label, name = agent._address
        work = Work(kind="rpc", name=f"{label}.{method}", agent_label=label, agent_name=name)
        attempt = Attempt(
            function,
            work=lambda: work,
            identity=("client", connection.id, *identity),
            scheduled_for=timezone.now(),
        )
        super().__init__(attempt, user=connection.user)
        self._connection = connection

    def call(self) -> Any:
        self.context = defaults.fork()  # Of the thread that runs it, not of the server's loop.
        return super().call()

    @property
    def stopping(self) -> bool:
        return self._connection._outbox.is_closed

    def is_abandoned(self) -> bool:
        return self.ends_with_socket and self.stopping


def failure(call: Call, error: str) -> str:
    return encode({"type": "rpc", "id": call.id, "success": False, "error": error})


def public_text(error: RpcError) -> str:
    return Failure.of(error).message


class Answering:
    def __init__(self, agent: Agent, connection: Connection, outbox: Outbox, call: Call) -> None:
        self._agent = agent
        self._outbox = outbox
        self._call = call
        self._tenant = connection._tenant
        self._execution = ClientExecution(agent, call.method, connection, (call.id,), self._exhaust)
        self._loop = asyncio.get_running_loop()

    async def last_frame(self, pool: threads.Pool) -> str:
        """Run the method, sending its chunks on the way."""
        try:
            self._method = self._find()
            return await threads.run(pool, self._run, tenant=self._tenant)
        except RpcError as error:
            return failure(self._call, public_text(error))
        except Exception:
            with logs.about(self._execution.work):
                logger.exception(
                    "%s.%s failed for a client", self._agent._address, self._call.method
                )
            return failure(self._call, "The call failed. The server's log has the cause.")

    def _find(self) -> Callable[..., Any]:
        cls, name = type(self._agent), self._call.method
        if not is_rpc(cls, name):
            hint = suggest(name, [other for other in dir(cls) if is_rpc(cls, other)])
            raise RpcError(f"There is no @rpc method {quoted(name)}.{hint}")
        method: Callable[..., Any] = getattr(self._agent, name)
        try:
            inspect.signature(method, follow_wrapped=False).bind(*self._call.args)
        except TypeError as error:
            raise RpcError(f"The arguments do not fit {name}: {error}.") from None
        return method

    def _run(self) -> str:
        return self._frame(self._execution.call(), done=True)

    def _exhaust(self) -> Any:
        result = self._method(*self._call.args)
        if isinstance(result, Generator):
            return self._pump(result)
        return self._apump(result) if isinstance(result, AsyncGenerator) else result

    def _pump(self, chunks: Generator[Any, None, Any]) -> Any:
        with closing(chunks):
            while not self._outbox.is_closed:
                try:
                    chunk = next(chunks)
                except StopIteration as end:
                    return end.value
                self._wait_for(self._send(chunk))
        return None

    def _wait_for(self, sending: Future[None]) -> None:
        # In short turns, since the server's loop may stop and never finish it.
        while not sending.done() and not self._outbox.is_closed:
            wait([sending], ABANDON_CHECK_SECONDS)

    async def _apump(self, chunks: AsyncGenerator[Any, None]) -> None:
        self._execution.ends_with_socket = True
        async with aclosing(chunks):
            async for chunk in chunks:
                await asyncio.wrap_future(self._send(chunk))

    def _send(self, chunk: Any) -> Future[None]:
        text = self._frame(chunk, done=False)
        return asyncio.run_coroutine_threadsafe(self._outbox.put_patiently(text), self._loop)

    def _frame(self, result: Any, *, done: bool) -> str:
        encoded = plain_json.encode(result, "result", plain_json.MAX_STATE_BYTES)
        start = encode({"type": "rpc", "id": self._call.id, "success": True, "done": done})
        return f'{start[:-1]},"result":{encoded}}}'
