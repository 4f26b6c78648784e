"""The runs that this process has lately suspended, so that waking one need not replay it all.

It only ever saves time. What is kept is used if the run's row shows that its record has at most
been added to, and then only the additions are read.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from django_agents.core.conf import conf
from django_agents.queue.writes import Outcome
from django_agents.signals import worker_stopping
from django_agents.workflows import store, writes
from django_agents.workflows.async_run import AsyncRun
from django_agents.workflows.loaded import LoadedRun
from django_agents.workflows.models import StepKey, WorkflowRun

MOST_BYTES = 64 * 1024 * 1024
# A plain run is replayed either way, and so few records are read as quickly as they are checked.
FEWEST_RECORDS = 16


@dataclass(eq=False)
class WarmRun:
    loaded: LoadedRun
    code: AsyncRun | None
    outcome: Outcome  # Until that is committed, neither may be all the records that came before.

    def __post_init__(self) -> None:
        run, history = self.loaded.run, self.loaded.history
        self.size = history.size + len(run.encoded_payload)
        # The first release numbers no writes. It cannot get past this step without changing it.
        waits = [one for one in history.open_records() if not one.is_undo]
        self.witness: StepKey | None = waits[-1].key if waits else None

    def catch_up(self, run: WorkflowRun, begin: writes.Begin) -> bool | None:
        """Read what others have recorded, and say if there was any. None if it is of no use."""
        known, history = self.loaded.run, self.loaded.history
        is_the_same = (run.salt, run.revision) == (known.salt, known.revision)
        if not is_the_same or not self.outcome.was_applied or run.undoing:
            return None
        is_current = begin.parking is not None and begin.parking.sequence == history.sequence
        rows = [] if is_current else store.steps_since(run.pk, history.sequence)
        if any(row.sequence is None and row.key not in history for row in rows):
            return None
        new, steps_before = [row for row in rows if row.sequence is not None], history.steps
        for record in new:
            history.put(record)
        if self.witness is not None and begin.witness is not None:
            witness = history[self.witness]
            if begin.witness.get() != [(witness.status, witness.attempts)]:
                return None
        self.loaded.steps_ahead = history.steps - steps_before
        return bool(new)

    def drop(self) -> None:
        if self.code is not None:
            self.code.unload()


_runs: OrderedDict[int, WarmRun] = OrderedDict()
_size = 0
_lock = threading.Lock()


def take(run_id: int) -> WarmRun | None:
    global _size
    with _lock:
        if (found := _runs.pop(run_id, None)) is not None:
            _size -= found.size
        return found


def keep(run: WarmRun) -> list[WarmRun]:
    """Returns those that the caller must drop, which runs users' code."""
    global _size
    history = run.loaded.history
    is_worth_it = run.code is not None or len(history) >= FEWEST_RECORDS
    if not is_worth_it or run.loaded.run.undoing or history.moves or history.markers:
        return [run]
    with _lock:
        surplus = [_runs.pop(history.run_id)] if history.run_id in _runs else []
        _runs[history.run_id] = run
        _size += run.size - sum(one.size for one in surplus)
        while _runs and (len(_runs) > conf.warm_runs or _size > MOST_BYTES):
            surplus.append(_runs.popitem(last=False)[1])
            _size -= surplus[-1].size
    return surplus


def clear(**_: Any) -> None:
    for run_id in list(_runs):
        if (run := take(run_id)) is not None:
            run.drop()


worker_stopping.connect(clear)
