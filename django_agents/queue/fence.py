"""How the public API writes: in the caller's transaction, and only under a valid claim."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from django.db.models import Model

from django_agents.core import logs
from django_agents.database import transactions
from django_agents.database.compiled import statements
from django_agents.queue import store
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, Signal

T = TypeVar("T")


def current_claim() -> Claim | None:
    """That of the attempt which the calling code is part of."""
    execution = logs.execution.get()
    return None if execution is None else execution.claim


def _check_in_memory(claim: Claim) -> None:
    claim.check()
    if (execution := logs.execution.get()) is not None:
        execution.check()  # An item of a map can time out while its claim lives on.


class Fence:
    """The check of a claim, made once a transaction, whose lock then holds to the commit."""

    def __init__(self, claim: Claim | None) -> None:
        self._claim = claim

    def check(self) -> None:
        claim, self._claim = self._claim, None
        if claim is None:
            return
        rows = store.lock_claims([claim.alarm.pk])
        signals = [signal for _, token, signal in rows if token == claim.alarm.token]
        if signals and signals[0] != Signal.REVOKE:
            claim.signal = signals[0]
        else:
            claim.is_lost = True
        _check_in_memory(claim)


_fence: ContextVar[Fence | None] = ContextVar("django_agents.fence", default=None)


@contextmanager
def _fenced(claim: Claim | None, *, is_shared: bool = False) -> Iterator[None]:
    if _fence.get() is not None and transactions.in_transaction():
        with transactions.write_transaction():
            yield
        return
    if (claim := claim or current_claim()) is not None:
        _check_in_memory(claim)
        if not transactions.in_transaction():
            claim.flush()
    fence = Fence(claim)
    with transactions.write_transaction(is_shared=is_shared):
        token = _fence.set(fence)
        try:
            yield
            # Last, since alarms come late in the lock order.
            fence.check()
        finally:
            _fence.reset(token)


def write(action: Callable[[], T], claim: Claim | None = None) -> T:
    """Do `action` atomically. It may be repeated after a deadlock, so it must only write rows."""

    def once() -> T:
        with _fenced(claim):
            return action()

    return transactions.retry_on_contention(once)


@contextmanager
def writing(
    first: Callable[[], T] = lambda: None,  # type: ignore[assignment,return-value]
    claim: Claim | None = None,
) -> Iterator[T]:
    """Like `write`, around users' code, which must not be repeated. Only `first` may be."""

    def begin() -> tuple[ExitStack, T]:
        with ExitStack() as stack:
            stack.enter_context(_fenced(claim, is_shared=True))
            result = first()
            return stack.pop_all(), result

    transaction, result = transactions.retry_on_contention(begin)
    with transaction:
        yield result


def write_one_statement(action: Callable[[], T]) -> T:
    """Like `write`. With no claim to check, one statement needs no transaction around it."""
    return transactions.retry_on_contention(action) if current_claim() is None else write(action)


def check_claim_early() -> None:
    """For a write that is about to end the writer's own claim."""
    fence = _fence.get()
    if fence is not None:
        fence.check()


def insert_in_one_statement(claim: Claim, row: Model) -> bool:
    """Insert `row` and check the claim in one statement. False if that is not possible."""
    alarm = claim.alarm
    if alarm.crash_count or alarm.disconnect_count:
        return False
    unsignalled = alarm.locator | {"token": alarm.token, "signal": Signal.NONE}
    return statements.insert_if(row, Alarm, unsignalled)
