"""Spawning, checkpointing, cancelling, retrying and deleting fibers."""

import json
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Q

from django_agents.core import methods, values
from django_agents.core.errors import AgentsError, FiberStopped, InvalidTransition
from django_agents.core.limits import Share
from django_agents.core.names import check_name
from django_agents.core.options import End, check_end, check_if_exists, check_retry, end_from
from django_agents.core.registry import Agent
from django_agents.core.retry import Retry
from django_agents.database.clock import clock
from django_agents.database.models import Rows, lock_ids, owned_by
from django_agents.database.routing import alias, connection
from django_agents.execution import progress
from django_agents.execution.middleware import capture_headers
from django_agents.fibers import store
from django_agents.fibers.models import Fiber
from django_agents.live import frames
from django_agents.live.publishing import publish
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm, KeyLock, Signal, State, format_of


def spawn(
    agent: Agent,
    method: object,
    payload: Any,
    key: str | None,
    retry: Retry | None,
    queue_name: str | None,
    limit: Share | None,
    if_exists: str | None,
    expires: End | None,
) -> Fiber:
    if_exists, expiry = check_if_exists(if_exists, key), check_end(expires, "expires")
    name = methods.name_of(agent, method)
    methods.check_fiber(type(agent), name)
    columns = {
        "callback": name,
        "key": None if key is None else check_name(key, "key"),
        "queue": agent.queue_name if queue_name is None else check_name(queue_name, "queue_name"),
        "priority": agent.priority,
        "owner": agent._address.lane,
        "encoded_payload": values.encode(payload, "payload"),
        "encoded_retry": json.dumps(None if retry is None else check_retry(retry).to_json()),
        "encoded_limit": limit and limit.encode(),
        "encoded_headers": capture_headers(),
        **owned_by(agent._address),
    }

    def add() -> Fiber:
        now = clock.now()
        fiber = Fiber(**columns, created_at=now, expires_at=end_from(now, expiry))
        if (holder := _lock_holder(fiber, finished_too=if_exists == "keep")) is not None:
            if if_exists != "replace":
                return holder
            cancel(holder.pk)
        Fiber.objects.insert(fiber)
        store.wake(fiber)
        publish(fiber.address, frames.status(fiber))
        return fiber

    return write(add)


def stash(fiber: Fiber, snapshot: Any) -> None:
    if (checkpoints := fiber.checkpoints) is None:
        raise AgentsError("Only a fiber's own code can stash, on the `fiber` that it is given.")
    encoded = values.encode(snapshot, "snapshot")

    def save() -> None:
        Fiber.objects.filter(pk=fiber.pk).update(encoded_snapshot=encoded)
        alarms.note_progress([checkpoints.claim])
        if format_of(encoded) > max(alarm.format, format_of(fiber.encoded_snapshot)):
            alarms.keep_from_older(Alarm.objects.filter(pk=alarm.pk), alarm.type)

    alarm = checkpoints.claim.alarm
    write(save, checkpoints.claim)
    fiber.has_uncommitted_stash = True
    settled = {"encoded_snapshot": encoded, "has_uncommitted_stash": False}
    transaction.on_commit(lambda: vars(fiber).update(settled), using=alias())
    checkpoints.passed()


def report_progress(fiber: Fiber, value: Any) -> None:
    if fiber.checkpoints is not None:
        claim = fiber.checkpoints.claim
        claim.submit(progress.ReportProgress(claim, fiber, value))
    else:
        encoded = fiber.encoded_progress = progress.encode(value)
        write(lambda: progress.store([(fiber, encoded)]))


def cancel(fiber_id: int) -> bool:
    def apply() -> bool:
        fiber = store.lock(fiber_id)
        if fiber is None or fiber.is_finished:
            return False
        store.move(fiber, "cancelled")
        alarms.withdraw(Alarm.objects.filter(lane=fiber.lane), Signal.CANCEL)
        return True

    return write(apply)


def retry(fiber: Fiber) -> None:
    def apply() -> Fiber:
        holder = _lock_holder(fiber)
        row = store.lock(fiber.pk)
        if row is None or row.status != "errored":
            state = "deleted" if row is None else row.status
            raise InvalidTransition(f"The fiber {fiber} is {state}. Only an errored one can retry.")
        if holder is not None:
            raise InvalidTransition(f"The fiber {holder} has taken the key of {fiber}.")
        store.move(row, "queued", error=None, traceback="", expires_at=None)
        store.wake(row)
        return row

    vars(fiber).update(vars(write(apply)))


def run_now(fiber: Fiber) -> None:
    """End its wait for a retry or after a snooze."""
    if not write(lambda: alarms.wake_now(Alarm.objects.filter(lane=fiber.lane))):
        raise InvalidTransition(f"The fiber {fiber} is not waiting for a later time.")


def delete_finished(fibers: Rows[Fiber]) -> int:
    """Delete in small transactions. A fiber stays until its hooks have run."""
    count = 0
    for ids in fibers.filter(finished_at__isnull=False).id_pages():
        count += write(partial(_delete_finished, ids))
    return count


def destroy(fibers: Rows[Fiber]) -> None:
    for ids in fibers.id_pages():
        page = Fiber.objects.filter(pk__in=ids)
        # Finished ones too: a cancelled fiber runs on until its next stash.
        lanes = [Fiber(pk=pk).lane for pk in lock_ids(page)]
        alarms.withdraw(Alarm.objects.filter(lane__in=lanes), Signal.REVOKE)
        for fiber in page.filter(finished_at__isnull=True).only("agent_label", "agent_name"):
            fiber.status = "cancelled"
            publish(fiber.address, frames.status(fiber))
        Fiber.objects.erase_ids(ids)


def _delete_finished(ids: list[int]) -> int:
    finished = lock_ids(Fiber.objects.filter(pk__in=ids, finished_at__isnull=False))
    unwanted = set(finished).difference(with_hooks_to_run(finished, or_to_retry=False))
    Fiber.objects.erase_ids(unwanted)
    return len(unwanted)


def with_hooks_to_run(ids: list[int], *, or_to_retry: bool = True) -> set[int | None]:
    hooks = Alarm.objects.filter(lookup__in=[store.hook_lookup(pk) for pk in ids])
    if not or_to_retry:
        hooks = hooks.exclude(state=State.FAILED)
    return set(hooks.values_list("subject_id", flat=True))


def _lock_holder(fiber: Fiber, *, finished_too: bool = False) -> Fiber | None:
    """The key's lock keeps the answer true."""
    if fiber.key is not None and fiber.address is not None:
        KeyLock.objects.lock("fiber", *fiber.address, fiber.key)
    return holder_of_key(fiber, finished_too=finished_too)


def holder_of_key(fiber: Fiber, *, finished_too: bool = False) -> Fiber | None:
    if fiber.key is None or fiber.address is None:
        return None
    # By no other indexed column, or a planner might read all the fibers of the instance.
    alike = Fiber.objects.filter(Q(owner=fiber.address.lane) | Q(owner=None), key=fiber.key)
    # One that expires would swallow the call, and never run.
    alike = alike.exclude(expires_at__lte=clock.now())
    live = alike.filter(finished_at=None)
    for rows in [live, alike] if finished_too else [live]:
        found = rows.values_list("pk", "agent_label", "agent_name")
        if ids := [pk for pk, *address in found if tuple(address) == fiber.address]:
            holder: Fiber | None = Fiber.objects.filter(pk=max(ids)).first()
            return holder
    return None


STASH = "stash"


class Checkpoints:
    """Given to the `Fiber` that the fiber's own code holds."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self._outer_depth = len(connection().atomic_blocks)
        self._was_asked_to_stop = False

    def passed(self) -> None:
        """After a stash: raise `FiberStopped` if the fiber is to stop."""
        self.claim.host.passed(self.claim, STASH)
        if not self.claim.must_yield:
            return
        if self._was_asked_to_stop or len(connection().atomic_blocks) <= self._outer_depth:
            raise FiberStopped
        self._was_asked_to_stop = True
        _stop_after_commit()

    def is_a_stop(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):  # It stashed inside an `asyncio.TaskGroup`.
            return self.claim.must_yield and error.subgroup(FiberStopped) is not None
        return self.claim.must_yield and isinstance(error, FiberStopped)


def _stop_after_commit() -> None:
    """Raising inside the fiber's own transaction would roll back the stash and its rows."""
    current = connection()
    callbacks = current.run_on_commit

    def stop() -> None:
        # An exception drops the callbacks that follow it, so this one goes last. If Django has
        # moved on to another list, its place is unknown, and the next stash stops the fiber.
        if not callbacks:
            raise FiberStopped
        if entry not in callbacks:
            callbacks.append(entry)

    transaction.on_commit(stop, using=current.alias)
    entry = callbacks[-1]
