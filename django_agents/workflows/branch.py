"""Matches the steps that code reaches with their records. `run` and each branch have their own."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from django_agents.core.errors import ReplayError
from django_agents.core.names import MAX_NAME_LENGTH, digest, quoted
from django_agents.workflows import records
from django_agents.workflows.lineage import Trail, scope_facts
from django_agents.workflows.loaded import LoadedRun
from django_agents.workflows.models import WHOLE, BranchKey, StepKey, StepRecord


class Origin(NamedTuple):
    """The task of an async run that has reached a step."""

    trail: Trail
    is_anothers: Callable[[StepRecord], bool]


class Branch:
    def __init__(
        self, loaded: LoadedRun, parent: "Branch | None" = None, key: BranchKey | None = None
    ) -> None:
        self.loaded = loaded
        self.history = loaded.history
        self.parent = parent
        self.key = key
        self.id = None if key is None else key.encode()
        self.prefix = "" if key is None else key.prefix
        self.position = -1  # Of the latest step that the code has reached.
        self.last_wait: StepRecord | None = None
        self._stop: list[None] = []
        self._next: dict[str, int] = {}  # For each name, the first occurrence not yet reached.
        self._taken_early: set[tuple[str, int]] = set()
        self._patches: dict[str, int] = {}

    def child(self, group: StepRecord, label: str) -> "Branch":
        return Branch(self.loaded, self, BranchKey(group.name, group.occurrence, label))

    def from_the_top(self) -> "Branch":
        """For calling its code again. A thread that has timed out may still be using this one."""
        again = Branch(self.loaded, self.parent, self.key)
        again._stop = self._stop
        return again

    def stop(self) -> None:
        """From here on its code, and that of the branches inside, can only replay."""
        self._stop.append(None)

    @property
    def is_stopped(self) -> bool:
        return bool(self._stop) or (self.parent is not None and self.parent.is_stopped)

    def retrace(self, name: str, kind: str) -> StepRecord | None:
        """As `reach`, if the step is simply complete. A long replay spends its time here."""
        if self.prefix:
            name = self._qualified(name)
        occurrence = self._next.get(name, 0)
        record = self.history.get((name, occurrence, WHOLE, False))  # type: ignore[call-overload]
        if record is None or record.status != "complete" or record.kind != kind:
            return None
        if record.position <= self.position or record.branch != self.id:
            return None
        self._next[name] = occurrence + 1
        self.position = record.position
        self.loaded.steps_ahead -= 1
        if kind in records.WAITS:
            self.last_wait = record
        return record  # type: ignore[no-any-return]

    def reach(self, name: str, kind: str, origin: Origin | None = None) -> StepRecord:
        """The record of the step that the code has come to. A new one has no status yet."""
        name = self._qualified(name)
        scoped = (scope_facts.get() if self.loaded.is_async else None) or {}
        key = StepKey(name, self._occurrence(name, origin, scoped.get("scope")))
        if (record := self.history.get(key)) is None:
            record = self._blank(key, kind)
            if self.loaded.is_async:
                facts = scoped if origin is None else scoped | origin.trail.facts()
                record.encoded_facts = json.dumps({"reached": self.history.sequence, **facts})
        else:
            self._check_same(record, kind)
            self._pass(record)
        return record

    def recorded(self, name: str, scope: str) -> StepRecord | None:
        """The first record of this name in a scope, without reaching it."""
        name = self._qualified(name)
        occurrences = self.history.by_scope.get((name, scope))
        return self.history.get(StepKey(name, min(occurrences))) if occurrences else None

    def times_reached(self, name: str) -> int:
        return self._next.get(self._qualified(name), 0)

    def patch(self, name: str, now: Callable[[], datetime]) -> bool:
        """One record notes the first occurrence that was true."""
        key = StepKey(self._qualified(f"patch({name})"), 0)
        occurrence = self._patches[name] = self._patches.get(name, -1) + 1
        if (marker := self.history.get(key)) is not None:
            self._check_same(marker, "patch")
            if occurrence == marker.facts["since"]:
                self._pass(marker)
            return bool(occurrence >= marker.facts["since"])
        if self.loaded.run.undoing or self.is_stopped or self._is_retracing():
            return False
        self.history.mark(records.marker(self._blank(key, "patch"), now(), since=occurrence))
        return True

    def _is_retracing(self) -> bool:
        if self.loaded.has_undelivered():
            return True
        last = self.history.last_in.get(self.id)
        if last is not None and last.position > self.position:
            if not self._was_passed_over(last):
                return True
            ahead = (one for one in list(self.history.values()) if one.position > self.position)
            if any(one.branch == self.id and not self._was_passed_over(one) for one in ahead):
                return True
        group = self.key and self.history.get(self.key.group)
        return group is not None and group.is_settled

    def _was_passed_over(self, ahead: StepRecord) -> bool:
        """Whether it is older than the last wait, and so a deploy has removed it."""
        if (wait := self.last_wait) is None:
            return False
        if ahead.sequence is None and wait.sequence is not None:
            # The first release may have ended that wait, which left its number as it was.
            return ahead.started_at < (wait.finished_at or wait.started_at)
        return ahead.order <= wait.order

    def _qualified(self, name: str) -> str:
        name = self.prefix + name
        if len(name) <= MAX_NAME_LENGTH:
            return name
        return f"{name[:50]}…{digest(name)}…{name[-100:]}"

    def _occurrence(self, name: str, origin: Origin | None, scope: str | None) -> int:
        first = self._next.get(name, 0)
        if origin is None and scope is None and not (self._taken_early or self.history.by_scope):
            self._next[name] = first + 1
            return first
        occurrence = self._occurrence_of(origin, scope, name, first)
        self._taken_early.add((name, occurrence))
        while (name, first) in self._taken_early:
            self._taken_early.remove((name, first))
            first += 1
        self._next[name] = first
        return occurrence

    def _occurrence_of(
        self, origin: Origin | None, scope: str | None, name: str, first: int
    ) -> int:
        def is_open(occurrence: int) -> bool:
            record = self.history.get(StepKey(name, occurrence))
            is_untaken = occurrence >= first and (name, occurrence) not in self._taken_early
            return is_untaken and (record is None or record.facts.get("scope") == scope)

        for mark in reversed(origin.trail.marks) if origin else ():
            if is_open(own := self.history.by_task.get((name, mark), -1)):
                return own
        if scope and (left := list(filter(is_open, self.history.by_scope.get((name, scope), ())))):
            return min(left)
        occurrence = first
        while not is_open(occurrence) or (
            origin
            and (record := self.history.get(StepKey(name, occurrence)))
            and origin.is_anothers(record)
        ):
            occurrence += 1
        return occurrence

    def _blank(self, key: StepKey, kind: str) -> StepRecord:
        position = None
        if not self.loaded.run.undoing:
            self.history.check_room_for(1)
            position = self.history.place(key, self.id, self.position)
        record = self.history.blank(key, position, kind=kind, branch=self.id)
        self.position = record.position
        return record

    def _pass(self, record: StepRecord) -> None:
        if record.position <= self.position and not self.loaded.run.undoing:
            self.history.move_behind(record, self.position)
        self.position = record.position
        self.loaded.steps_ahead -= 1
        if record.kind in records.WAITS:
            self.last_wait = record

    def _check_same(self, record: StepRecord, kind: str) -> None:
        if record.kind != kind:
            raise ReplayError(
                f"The step {quoted(record.name)} was recorded by step.{record.kind}, and the code "
                f"now calls step.{kind}. Give the new step a name of its own, then retry the run."
            )
        if record.branch != self.id:
            raise ReplayError(
                f"The name {quoted(record.name)} stands for two steps, since that of a step in a "
                "branch begins with the branch's. Rename one, then retry the run."
            )
