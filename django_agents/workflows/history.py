"""A run's step records in memory, and the numbers that put them in order."""

import threading
from collections.abc import Iterable
from typing import Any

from django_agents.core.errors import LimitExceeded
from django_agents.workflows import records
from django_agents.workflows.models import StepKey, StepRecord

MOST_STEPS = 25_000
# The positions that are left free when a step goes in before others, for those that follow it.
GAP = 1_000
# And between those others, since a loop will come to the new step again.
STRIDE = 64
BYTES_A_RECORD = 1_000


class History(dict[StepKey, StepRecord]):
    """The threads of a run's branches share it."""

    def __init__(self, run_id: int, stored: Iterable[StepRecord] = ()) -> None:
        super().__init__()
        self.run_id = run_id
        self.sequence = 0  # Of the latest write.
        self.size = 0  # Roughly, in bytes.
        self.steps = 0  # Without items and undos.
        self.last_in: dict[str | None, StepRecord] = {}  # By branch.
        self.by_task: dict[tuple[str, str], int] = {}  # The occurrence, by name and mark.
        self.by_scope: dict[tuple[str, str], list[int]] = {}  # Occurrences, by name and scope.
        # What has changed here, and must be stored before the run's next effect.
        self.moves: dict[StepKey, int] = {}  # The new positions.
        self.markers: list[StepRecord] = []
        self.lock = threading.RLock()
        self._open: set[StepKey] = set()
        self._holders: dict[int, StepKey] = {}
        self._next_position = 0
        for record in stored:
            self.put(record)

    def put(self, record: StepRecord) -> None:
        key = record.key
        with self.lock:
            is_new = key not in self
            is_late = not is_new and record.is_withdrawn and self[key].is_settled
            if is_late and record.kind in records.ATTEMPTED:
                return  # The attempt's end was committed after its withdrawal.
            self[key] = record
            self.sequence = max(self.sequence, record.sequence or 0)
            self._next_position = max(self._next_position, record.position + 1)
            self.size += BYTES_A_RECORD * is_new + len(record.encoded_result)
            self.size += len(record.traceback)
            (self._open.add if record.is_open else self._open.discard)(key)
            if record.is_step:
                self.steps += is_new
                self._hold(record)
                if is_new and '"task"' in record.encoded_facts:
                    self.by_task[record.name, record.facts.get("task", "")] = record.occurrence
                if is_new and '"scope"' in record.encoded_facts:
                    scoped = record.name, record.facts.get("scope", "")
                    self.by_scope.setdefault(scoped, []).append(record.occurrence)

    def open_records(self) -> list[StepRecord]:
        """Those that are waiting or to be retried."""
        with self.lock:
            return sorted((self[key] for key in self._open), key=lambda one: one.position)

    def latest(self, record: StepRecord) -> StepRecord:
        """The step as it now stands. One that was withdrawn is as good as new."""
        record = self.get(record.key, record)
        return records.reopened(record) if record.is_withdrawn else record

    def blank(self, key: StepKey, position: int | None = None, **columns: Any) -> StepRecord:
        """A record that has no status yet."""
        if position is None:
            with self.lock:
                position = self._next_position
                self._next_position += 1
                self._holders[position] = key
        columns.update(zip(key._fields, key, strict=True), key=key)
        return StepRecord.unsaved(run_id=self.run_id, position=position, **columns)

    def check_room_for(self, more: int) -> None:
        if len(self) + more > MOST_STEPS:
            raise LimitExceeded(
                f"A run can have {MOST_STEPS:,} steps, counting the items of a map. "
                "Use step.continue_as_new, or split the work into child workflows."
            )

    def stamp(self, *changed: StepRecord) -> None:
        """Give records their place in the order of writes. The caller holds `lock`."""
        for record in changed:
            record.sequence = self.sequence = self.sequence + 1

    def mark(self, record: StepRecord) -> None:
        """Add a record that has no effect of its own, and so can be stored later."""
        with self.lock:
            self.stamp(record)
            self.put(record)
            self.markers.append(record)

    def place(self, key: StepKey, branch: str | None, after: int) -> int | None:
        """A position for the step that follows `after`, if records of its branch lie ahead.

        It has been added by a deploy, or forgotten by `retry()`, or was under way at a crash.
        """
        with self.lock:
            if (last := self.last_in.get(branch)) is None or last.position <= after:
                return None
            position = after + 1
            while (holder := self._holders.get(position, key)) != key:
                if holder in self and self[holder].branch == branch:
                    position = self._make_room(branch, position)
                    break
                position += 1
            self._holders[position] = key
            return position

    def move_behind(self, record: StepRecord, after: int) -> None:
        """A deploy has moved this step behind the one at `after`."""
        with self.lock:
            position = self.place(record.key, record.branch, after) or self._next_position
            self._move(record, position)

    def _make_room(self, branch: str | None, first: int) -> int:
        ahead = [one for one in self.values() if one.branch == branch and one.position >= first]
        steps = sorted((one for one in ahead if one.is_step), key=lambda one: one.position)
        free = self._next_position
        for index, record in enumerate(steps):
            self._move(record, free + GAP + index * STRIDE)
        return free

    def _move(self, step: StepRecord, position: int) -> None:
        self.moves[step.key] = position
        self._next_position = max(self._next_position, position + 1)
        self._holders.pop(step.position, None)
        count = step.facts.get("items", 0) if step.kind == "map" else 0
        items = (self.get(step.key._replace(item=index)) for index in range(count))
        for record in (step, *filter(None, items)):
            record.position = position
        self._hold(step)

    def _hold(self, record: StepRecord) -> None:
        self._holders[record.position] = record.key
        last = self.last_in.get(record.branch)
        if last is None or last.position <= record.position:
            self.last_in[record.branch] = record
