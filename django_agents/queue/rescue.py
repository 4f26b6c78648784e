"""Returns the claims of dead workers to the ready queue."""

from collections.abc import Callable, Collection
from typing import Any

from django_agents.core.logs import logger
from django_agents.database.querysets import CHUNK
from django_agents.database.transactions import worker_transaction
from django_agents.queue import store
from django_agents.queue.commit import end_claims
from django_agents.queue.models import Alarm, RunsOn, State, Worker

# After this many workers have died under it, work is suspected of crashing them, and is isolated.
SHARED_CRASHES = 2
ISOLATED_CRASHES = 3
MOST_CRASHES = SHARED_CRASHES + ISOLATED_CRASHES
CRASHED_TOO_OFTEN = (
    f"It crashed {ISOLATED_CRASHES} times: the process died while running only this."
)
# Past this, a broken connection is taken to be the work's own doing.
FREE_DISCONNECTS = 5


def holders() -> set[int]:
    """The workers that have claims."""
    return set(store.holders())


def silent_among(worker_ids: Collection[int]) -> set[int]:
    alive = Worker.objects.alive().filter(pk__in=worker_ids)
    return set(worker_ids).difference(alive.values_list("pk", flat=True))


def rescue(worker_id: int, may_judge: Callable[[], bool], *, quietly: bool = False) -> int:
    """Release a silent worker's claims. Those that it still has locked wait for the next round."""
    with worker_transaction():
        # Judged inside the transaction: on SQLite, getting here may have taken a long time.
        worker = Worker.objects.filter(pk=worker_id).first()
        has_stopped = worker is not None and worker.stopped_at is not None
        if not has_stopped and ((worker and worker.is_alive) or not may_judge()):
            return 0
        held = Alarm.objects.filter(worker_id=worker_id)
        orphans = list(held.defer("encoded_payload").locked(skip=True)[:CHUNK])
        was_isolated = worker is not None and worker.is_isolated
        end_claims([(alarm, alarm.signal, _after_loss(alarm, was_isolated)) for alarm in orphans])
    if orphans and not quietly:
        name = worker or worker_id
        logger.warning("Worker %s is gone; rescued %d of its claims", name, len(orphans))
    return len(orphans)


def release_idle(worker_id: int, running: Collection[int]) -> None:
    """Release the claims that a frozen worker holds, and is not running."""
    with worker_transaction():
        held = Alarm.objects.filter(worker_id=worker_id).exclude(pk__in=running)
        idle = held.defer("encoded_payload").locked(skip=True)[:CHUNK]
        end_claims([(alarm, alarm.signal, {"state": State.READY}) for alarm in idle])


def _after_loss(alarm: Alarm, was_isolated: bool) -> dict[str, Any]:
    # Work is blamed only if it was running in a process of its own.
    counts = was_isolated or alarm.suspect_token == alarm.token or not is_suspected(alarm)
    alarm.crash_count = min(alarm.crash_count + counts, MOST_CRASHES)
    runs_on = RunsOn.PROCESS.value if is_suspected(alarm) else alarm.runs_on
    return {
        "state": State.READY,
        "crash_count": alarm.crash_count,
        "runs_on": runs_on,
        "encoded_verdict": alarm.encoded_verdict,
    }


def is_suspected(alarm: Alarm) -> bool:
    return SHARED_CRASHES <= alarm.crash_count < MOST_CRASHES
