"""Notices a step of an async run that is called and never awaited."""

import asyncio
import itertools
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from django_agents.core.names import quoted


class Call(NamedTuple):
    name: str
    number: int
    task: object


class Unawaited:
    def __init__(self) -> None:
        self.forgotten: list[str] = []  # The steps' names.
        self._watched: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()
        self._gates: set[Call] = set()  # The approvals that have not begun.
        self._begun: list[Call] = []  # Since the code last waited.

    def coroutine(self, name: str, kind: str, start: Callable[[], Any]) -> Coroutine[Any, Any, Any]:
        """One that awaits `start()`. Dropping it must not pass for having waited."""
        call = Call(name, next(self._numbers), asyncio.current_task())

        def taken() -> None:
            watch.detach()
            self._gates.discard(call)

        async def step() -> Any:
            taken()
            self._begun.append(call)
            return await start()

        coroutine: Any = step()
        coroutine.__qualname__ = f"step {quoted(name)}"
        watch = weakref.finalize(coroutine, self.forgotten.append, name)
        watch.atexit = False
        self._watched[coroutine] = watch, taken
        if kind == "wait_for_approval":
            self._gates.add(call)
        return coroutine  # type: ignore[no-any-return]

    def given_to_a_task(self, coroutine: Any) -> None:
        if asyncio.iscoroutine(coroutine) and coroutine in self._watched:
            self._watched[coroutine][1]()

    def check_gates(self) -> None:
        """Once the code waits: no step may begin if its task has skipped an approval before it."""
        latest = {call.task: call.number for call in sorted(self._begun, key=lambda c: c.number)}
        self._begun.clear()
        self.forgotten += [one.name for one in self._gates if one.number < latest.get(one.task, 0)]

    def pending(self) -> list[str]:
        return [watch.peek()[2][0] for watch, _ in self._watched.values() if watch.alive]

    def close(self) -> None:
        for coroutine, (watch, _) in list(self._watched.items()):
            if watch.detach():
                coroutine.close()
