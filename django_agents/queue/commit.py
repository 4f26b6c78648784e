"""One group commit: the writes of many claims, fenced and applied in a single transaction."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django_agents.database.compiled import statements
from django_agents.database.transactions import worker_transaction
from django_agents.queue import alarms, lanes, notify, store
from django_agents.queue.models import Alarm, Signal, State
from django_agents.queue.writes import Outcome, Write

UNCLAIMED = {
    "worker_id": None,
    "token": None,
    "claimed_at": None,
    "signal": Signal.NONE,
    "put_off_because": "",
}


def commit_batch(writes: Sequence[Write]) -> None:
    if len(writes) == 1 and writes[0].commit_alone():
        writes[0].was_applied = True
        return
    by_class: dict[type[Write], list[Write]] = defaultdict(list)
    for write in writes:
        by_class[write.applied_by].append(write)
    classes = sorted(by_class, key=lambda cls: (cls.order, cls.__name__))

    with worker_transaction():
        for cls in classes:
            cls.lock(by_class[cls])
        held = _fence(writes)
        allowed = {write for write in held if write.signal != Signal.REVOKE}
        allowed.update(write for write in writes if write.outlives_claim)
        for cls in classes:
            if group := [write for write in by_class[cls] if write in allowed]:
                cls.apply(group)
        alarms.note_progress(write.claim for write in allowed if write.is_progress)
        end_claims([(w.claim.alarm, w.signal, w.changes) for w in held if isinstance(w, Outcome)])
    for write in allowed:
        write.was_applied = True


def _fence(writes: Sequence[Write]) -> list[Write]:
    """Lock the alarms, pass on their signals, and return the writes whose claims still stand."""
    rows = store.lock_claims({write.claim.alarm.id for write in writes})
    signals = {(pk, token): signal for pk, token, signal in rows}
    held = []
    for write in writes:
        claim = write.claim
        signal = signals.get((claim.alarm.id, claim.alarm.token))
        if signal is None:
            claim.is_lost = True
        else:
            write.signal = claim.signal = signal
            held.append(write)
    return held


def end_claims(endings: Sequence[tuple[Alarm, int, dict[str, Any] | None]]) -> None:
    """End the claims on locked alarms. Each comes with its signal, and its changes or None."""
    lanes.wake_after([alarm for alarm, _, _ in endings])
    finished, kept = [], []
    for alarm, signal, changes in endings:
        if changes is None or signal >= Signal.CANCEL:
            finished.append(alarm.id)
            continue
        changes = UNCLAIMED | ({"encoded_verdict": None} if alarm.encoded_verdict else {}) | changes
        if signal == Signal.PAUSE and changes["state"] not in (State.FAILED, State.EXPIRED):
            changes["state"] = State.PAUSED
        kept.append((alarm.id, changes))
    statements.delete(Alarm, finished)
    statements.update_each(Alarm, kept)
    if kept:
        notify.wake_after_commit()
