"""Setting and withdrawing alarms. Callers bring the transaction."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, Protocol

from django.db import transaction

from django_agents.core import values
from django_agents.core.conf import conf
from django_agents.core.limits import Share
from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.models import Rows
from django_agents.database.querysets import chunks
from django_agents.database.routing import alias
from django_agents.queue import notify, store
from django_agents.queue.claim import Claim
from django_agents.queue.fence import check_claim_early, current_claim
from django_agents.queue.models import FORMAT, WAKE_UP, Alarm, RunsOn, Signal, State, stored_type

NO_TROUBLE = {"crash_count": 0, "disconnect_count": 0}
LANES_PER_QUERY = 100


class Rules(Protocol):
    """How one type of alarm behaves in the queue. `Handler` documents these."""

    @property
    def merges(self) -> bool: ...

    def may_follow(self, alarm: Alarm) -> bool: ...

    def runs_on(self, alarm: Alarm) -> int: ...

    def limits(self, alarm: Alarm) -> list[Share]: ...


rules: dict[str, Rules] = {}


def merges(type: str) -> bool:
    return type in rules and rules[type].merges


def due(at: datetime | None = None) -> dict[str, Any]:
    """The columns of an alarm that is due at `at`, or now."""
    now = clock.now()
    at = at or now
    return {"due_at": at, "state": State.READY if at <= now else State.SLEEPING}


def new(at: datetime | None = None) -> dict[str, Any]:
    """The columns of a new alarm that is due at `at`, or now."""
    columns = due(at)
    return {**columns, "scheduled_for": columns["due_at"], "created_at": clock.now()}


def add(alarm: Alarm) -> None:
    with _as_stored([alarm]):
        statements.insert(alarm)
    notify.wake_after_commit()


def add_all(alarms: Sequence[Alarm]) -> None:
    if alarms:
        with _as_stored(alarms):
            statements.insert_all(alarms)
        notify.wake_after_commit()


@contextmanager
def _as_stored(alarms: Sequence[Alarm]) -> Iterator[None]:
    """Fill in the columns that follow from the others."""
    for alarm in alarms:
        if alarm.owner is None:
            alarm.owner = address.lane if (address := alarm.address) else 0
        # The first release would run a tenant's work outside the tenant.
        if (
            alarm.expires_at is not None
            or values.is_typed(alarm.encoded_payload)
            or conf.has_tenants
        ):
            alarm.format = FORMAT
        if (rule := rules.get(alarm.type)) is not None:
            alarm.runs_on = int(rule.runs_on(alarm))
            if alarm.runs_on == RunsOn.PROCESS:
                alarm.format = FORMAT
            for share in rule.limits(alarm)[:1]:
                alarm.bucket, alarm.format = share.bucket, FORMAT
    newer = [(alarm, alarm.type) for alarm in alarms if alarm.format > 1]
    for alarm, type in newer:
        alarm.type = stored_type(type, alarm.format)
    try:
        yield
    finally:
        for alarm, type in newer:
            alarm.type = type


def keep_from_older(alarms: Rows[Any], type: str) -> None:
    """For work that has just come to hold something which an older worker cannot read."""
    ids = list(alarms.filter(format__lt=FORMAT).values_list("pk", flat=True))
    locked = Alarm.objects.filter(pk__in=ids).order_by("pk").locked().values_list("pk", "state")
    columns = {"format": FORMAT, "type": stored_type(type, FORMAT)}
    statements.update(Alarm, [pk for pk, _ in locked], columns)


def wake_up_for(alarm: Alarm, at: datetime | None = None) -> Alarm:
    """A wake-up at the back of the ready queue, for the lane in which `alarm` is next."""
    return Alarm.unsaved(
        type=WAKE_UP,
        lane=alarm.lane,
        lane_width=alarm.lane_width or 1,  # With none, it would be claimed as work.
        queue=alarm.queue,
        runs_on=alarm.runs_on,
        owner=alarm.owner,
        sort_priority=alarm.sort_priority,
        **new(at),
    )


def wake_other_queues(left: Iterable[tuple[int, str]]) -> None:
    """For the lanes and queues of blocked alarms that a caller has just removed or moved.

    A lane's wake-up waits in the queue of its first alarm, which may be paused or have no worker.
    """
    for some in chunks(list(set(left)), LANES_PER_QUERY):
        rows = store.backlog.for_each(list({(lane,) for lane, _ in some}), 1)
        firsts = store.placements([row[-1] for row in rows]) if rows else []
        known = {alarm.lane: alarm for alarm in firsts}
        moved = {lane for lane, queue in some if lane in known and known[lane].queue != queue}
        add_all([wake_up_for(known[lane]) for lane in moved])


def withdraw(alarms: Rows[Any], signal: Signal, *, keep_key: bool = False) -> int:
    """Delete these alarms, and signal the claimed ones, which hold their lane until they end."""
    count = 0
    freed = {} if keep_key else {"key": None, "lookup": None}  # For a successor to take.
    # Locked by primary key: on MySQL, a search locks the rows that it merely passes.
    for ids in chunks(list(alarms.order_by("pk").values_list("pk", flat=True))):
        rows = Alarm.objects.filter(pk__in=ids, signal__lt=signal).order_by("pk").locked()
        found = list(rows.values_list("pk", "state", "lane", "queue"))
        claimed = [pk for pk, state, *_ in found if state == State.CLAIMED]
        statements.delete(Alarm, [pk for pk, state, *_ in found if state != State.CLAIMED])
        send_signal(claimed, signal, **freed)
        wake_other_queues(row[2:] for row in found if row[1] == State.BLOCKED)
        count += len(found)
    return count


def wake_now(alarms: Rows[Any]) -> bool:
    """Make those that sleep due. Returns whether there were any."""
    ids = list(alarms.values_list("pk", flat=True))
    states = Alarm.objects.filter(pk__in=ids).order_by("pk").locked().values_list("pk", "state")
    sleeping = [pk for pk, state in states if state == State.SLEEPING]
    statements.update(Alarm, sleeping, due())
    notify.wake_after_commit()
    return bool(sleeping)


def send_signal(claimed_ids: list[int], signal: Signal, **changes: Any) -> None:
    """Signal claimed alarms that the caller has locked."""
    if not claimed_ids:
        return
    own = current_claim()
    if own and own.alarm.pk in claimed_ids:
        check_claim_early()
        own.host.spare(own)
    Alarm.objects.filter(pk__in=claimed_ids).update(signal=signal, **changes)
    notify.signal_after_commit(claimed_ids, signal)


def note_progress(claims: Iterable[Claim]) -> None:
    """Reset the crash and disconnect counts of work that has since recorded something."""
    troubled = [
        claim.alarm for claim in claims if claim.alarm.crash_count or claim.alarm.disconnect_count
    ]
    if troubled:
        statements.update(Alarm, [alarm.pk for alarm in troubled], NO_TROUBLE)
        transaction.on_commit(partial(_reset_counts, troubled), using=alias())


def _reset_counts(alarms: list[Alarm]) -> None:
    for alarm in alarms:
        alarm.crash_count = alarm.disconnect_count = 0
