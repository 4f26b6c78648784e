"""How the public API writes: in the caller's transaction, and only under a valid claim."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from django.db.models import Model

from django_agents.database.compiled import statements
from django_agents.database.transactions import in_transaction, with_patience, write_transaction
from django_agents.execution.context import Execution, active
from django_agents.queue import store
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, Signal

T = TypeVar("T")


class Fence:
    """The check of a claim, made once a transaction, whose lock then holds to the commit."""

    def __init__(self, execution: Execution | None) -> None:
        self._execution = execution

    def check(self) -> None:
        execution, self._execution = self._execution, None
        if execution is None or execution.claim is None:
            return
        claim = execution.claim
        rows = store.lock_claims([claim.alarm.pk])
        signals = [signal for _, token, signal in rows if token == claim.alarm.token]
        if signals and signals[0] != Signal.REVOKE:
            claim.signal = signals[0]
        else:
            claim.is_lost = True
        execution.check()


_fence: ContextVar[Fence | None] = ContextVar("django_agents.fence", default=None)


@contextmanager
def _fenced(execution: Execution | None, *, is_shared: bool = False) -> Iterator[None]:
    if _fence.get() is not None and in_transaction():
        with write_transaction():
            yield
        return
    if execution is not None:
        execution.check()
        if execution.claim is not None and not in_transaction():
            execution.claim.flush()
    fence = Fence(execution)
    with write_transaction(is_shared=is_shared):
        token = _fence.set(fence)
        try:
            yield
            # Last, since alarms come late in the lock order.
            fence.check()
        finally:
            _fence.reset(token)


def write(action: Callable[[], T], execution: Execution | None = None) -> T:
    """Do `action` atomically. It may be repeated after a deadlock, so it must only write rows."""

    def attempt() -> T:
        with _fenced(execution or active()):
            return action()

    return with_patience(attempt)


@contextmanager
def writing(
    first: Callable[[], T] = lambda: None,  # type: ignore[assignment,return-value]
    execution: Execution | None = None,
) -> Iterator[T]:
    """Like `write`, around users' code, which must not be repeated. Only `first` may be."""

    def begin() -> tuple[ExitStack, T]:
        with ExitStack() as stack:
            stack.enter_context(_fenced(execution or active(), is_shared=True))
            result = first()
            return stack.pop_all(), result

    transaction, result = with_patience(begin)
    with transaction:
        yield result


def write_one_statement(action: Callable[[], T]) -> T:
    """Like `write`. With no claim to check, one statement needs no transaction around it."""
    return with_patience(action) if active() is None else write(action)


def check_claim_early() -> None:
    """For a write that is about to end the writer's own claim."""
    fence = _fence.get()
    if fence is not None:
        fence.check()


def insert_in_one_statement(claim: Claim, row: Model) -> bool:
    """Store a new `row` under an untroubled claim. False means that it takes the long way."""
    alarm = claim.alarm
    if alarm.crash_count or alarm.disconnect_count:
        return False
    unsignalled = alarm.locator | {"token": alarm.token, "signal": Signal.NONE}
    return statements.insert_if(row, Alarm, unsignalled)
