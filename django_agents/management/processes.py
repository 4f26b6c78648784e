"""The parent process of `runagents`: starts workers, and replaces those that die, freeze or retire.

It sends commands through a pipe and not by signal. So a signal to the whole process group, as
from Ctrl-C or systemd, counts once; and a child sees that the parent died when the pipe closes.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.execution.scoreboard import Slot
from django_agents.management.heartbeat_file import HeartbeatFile
from django_agents.management.vouching import Witness
from django_agents.worker.children import EXIT_SECONDS, Child, Launcher

BEGIN, RETIRE, STOP, STOP_NOW = b"b", b"r", b"s", b"h"
RELOAD_STATUS = 3  # The one that Django's reloader uses.

TICK_SECONDS = 0.05
FIRST_BACKOFF_SECONDS = 0.25
LONGEST_BACKOFF_SECONDS = 15.0
# A child that has lived this long did start properly, whatever ended it.
STEADY_SECONDS = 30.0
MOST_EARLY_EXITS_WITH_ONCE = 5
# What a child gets beyond its grace period, to release its claims and deregister.
LEEWAY_SECONDS = 15.0
# A child that has not ticked for this long cannot enforce its own timeouts.
FROZEN_SECONDS = 1.0
# For each place. Beyond it, a replacement waits, so that memory stays bounded.
MOST_RETIRING = 8


@dataclass
class Place:
    """For one worker process, which is replaced when it exits."""

    child: Child | None = None
    starts_at: float = 0.0
    early_exits: int = 0
    saw_others_retire: bool = False


class ProcessSupervisor:
    def __init__(
        self,
        size: int,
        launcher: Launcher,
        arguments: list[str],
        *,
        once: bool,
        grace: float,
        keeps_spare: bool = False,
        heartbeat: HeartbeatFile | None = None,
    ) -> None:
        """A spare has loaded the project, and waits to take over from a worker that retires."""
        self._places = [Place() for _ in range(size)]
        self._spare = Place()
        self._retiring: list[Child] = []
        self._launcher = launcher
        self._arguments = arguments
        self._once = once
        self._grace = grace
        self._keeps_spare = keeps_spare
        self._heartbeat = heartbeat
        self._witness = Witness()
        self._silent_ticks: Counter[Child] = Counter()
        self._killed_for: dict[Child, list[Slot]] = {}
        self._signals = self._signals_forwarded = 0
        self._kill_at = math.inf
        self._succeeded = True
        self._is_leaving = False

    @property
    def has_worker(self) -> bool:
        return any(place.child and place.child.board.ticked_at for place in self._places)

    @property
    def is_stopping(self) -> bool:
        return self._signals > 0

    def stop(self) -> None:
        """Begin to shut down. A second call skips the grace period. Signal-safe."""
        self._signals += 1

    def leave(self) -> None:
        """Make `run` return with the children still there, for `bequeath`."""
        self._is_leaving = True

    def bequeath(self) -> list[str]:
        """The children, as the arguments of a parent that takes this one's place by `exec`."""
        if (spare := self._spare.child) is not None:
            spare.kill(wait=EXIT_SECONDS)
        working = [place.child for place in self._places if place.child is not None]
        return [f"--child-working={child.bequeath()}" for child in working] + [
            f"--child-retiring={child.bequeath()}" for child in self._retiring
        ]

    def inherit(self, working: Sequence[str], retiring: Sequence[str]) -> None:
        for place, text in zip(self._places, working, strict=False):
            place.child, place.starts_at = Child.inherit(text), time.monotonic()
        self._retiring = [Child.inherit(text) for text in retiring]

    def run(self) -> bool:
        """Returns when no child is left, with whether they all exited cleanly."""
        self._witness.start()
        while (self._places or self._children()) and not self._is_leaving:
            self._forward_signals()
            for child in self._children():
                self._watch(child)
            self._retiring = [child for child in self._retiring if not self._has_ended(child)]
            self._supervise_spare()
            self._places = [place for place in self._places if self._supervise(place)]
            self._touch_heartbeat()
            time.sleep(TICK_SECONDS)
        give_up_at = time.monotonic() + 2
        while not self._witness.is_idle and time.monotonic() < give_up_at:
            time.sleep(TICK_SECONDS)
        self._witness.stop()
        return self._succeeded

    def _children(self) -> list[Child]:
        placed = [place.child for place in (*self._places, self._spare)]
        return [child for child in placed if child is not None] + self._retiring

    def _forward_signals(self) -> None:
        signals = self._signals
        if signals > self._signals_forwarded:
            self._signals_forwarded = signals
            command, grace = (STOP, self._grace) if signals == 1 else (STOP_NOW, 0.0)
            self._kill_at = min(self._kill_at, time.monotonic() + grace + LEEWAY_SECONDS)
            for child in self._children():
                child.send(command)
                if not child.board.is_ready:  # It has no work, and may take long to load.
                    child.kill()

    def _touch_heartbeat(self) -> None:
        """With the time of the oldest tick, so that one frozen child fails the probe."""
        if self._heartbeat is not None:
            now = time.monotonic()
            ticks = [
                place.child.board.ticked_at or place.starts_at
                for place in self._places
                if place.child
            ]
            self._heartbeat.touch(time.time() - (now - min(ticks, default=now)))

    def _watch(self, child: Child) -> None:
        """Vouch for a child that is busy with the GIL, until that outlasts a timeout."""
        board, timeout = child.board, conf.worker_timeout.total_seconds()
        if time.monotonic() > self._kill_at and not child.has_ended():
            logger.error("Process %d did not stop in time, and is killed", child.pid)
            child.kill()
            self._succeeded = False
        # Counted in the parent's own ticks, in case both were frozen.
        is_silent = board.ticked_at and time.monotonic() - board.ticked_at > 4 * TICK_SECONDS
        self._silent_ticks[child] = self._silent_ticks[child] + 1 if is_silent else 0
        silent_for = self._silent_ticks[child] * TICK_SECONDS
        if not silent_for or child in self._killed_for:
            return
        running = [slot.alarm_id for slot in child.scoreboard.under_way()]
        overdue = child.scoreboard.overdue(by=FROZEN_SECONDS)
        if overdue and silent_for >= FROZEN_SECONDS:
            logger.error("Process %d is frozen past its work's timeout, and is killed", child.pid)
            self._killed_for[child] = overdue
            child.kill()
        elif not child.is_suspended and silent_for > min(timeout / 12, FROZEN_SECONDS):
            if running or silent_for < timeout:
                self._witness.vouch(
                    board.worker_id, keeping=running if silent_for > timeout else None
                )
            elif not self._signals:
                logger.error("Process %d is frozen with no work, and is killed", child.pid)
                self._killed_for[child] = []
                child.kill()

    def _has_ended(self, child: Child) -> bool:
        if not child.has_ended():
            return False
        overdue = self._killed_for.pop(child, [])
        if child.status and child.board.ticked_at:
            self._witness.report_dead(
                child.board.worker_id, [*child.scoreboard.under_way()], overdue
            )
        del self._silent_ticks[child]
        child.close()
        return True

    def _supervise(self, place: Place) -> bool:
        """Start or replace the process as needed. False once the place is finished."""
        place.saw_others_retire |= bool(self._retiring)
        if (child := place.child) is None:
            if self._signals:
                return False
            if self._promote_spare(place) or time.monotonic() < place.starts_at:
                return True
            return self._start(place, BEGIN)
        if not self._has_ended(child):
            has_room = len(self._retiring) < MOST_RETIRING * len(self._places)
            if child.board.wants_replacement and has_room and self._promote_spare(place):
                child.send(RETIRE)
                self._retiring.append(child)
            return True
        place.child = None
        if self._signals:
            return False
        if self._once and child.status == 0:
            return place.saw_others_retire  # What they finished may have made more work due.
        if child.status == RELOAD_STATUS and "--reload" in self._arguments:
            place.early_exits = 0
            return True
        return self._back_off(place, f"Process {child.pid} {child.how_it_ended}")

    def _supervise_spare(self) -> None:
        spare = self._spare
        working = [place.child.board for place in self._places if place.child is not None]
        is_wanted = any(board.wants_replacement for board in working) or (
            self._keeps_spare and any(board.is_ready for board in working)
        )
        if (child := spare.child) is None:
            if is_wanted and not self._signals and time.monotonic() >= spare.starts_at:
                self._start(spare)
        elif self._has_ended(child):
            spare.child = None
            if self._places and not self._signals:
                self._back_off(spare, f"Process {child.pid} {child.how_it_ended}")
        elif not self._places:
            child.hang_up()

    def _promote_spare(self, place: Place) -> bool:
        child = self._spare.child
        if child is None or not child.board.is_ready or self._signals:
            return False
        place.child, place.starts_at, self._spare = child, time.monotonic(), Place()
        place.saw_others_retire = False
        child.send(BEGIN)
        return True

    def _start(self, place: Place, command: bytes = b"") -> bool:
        place.starts_at, place.saw_others_retire = time.monotonic(), False
        try:
            place.child = Child.start(self._launcher, *self._arguments)
        except OSError as error:
            return self._back_off(place, f"A process could not be started: {error}")
        place.child.send(command)
        return True

    def _back_off(self, place: Place, cause: str) -> bool:
        was_steady = time.monotonic() - place.starts_at > STEADY_SECONDS
        place.early_exits = 0 if was_steady else place.early_exits + 1
        if self._once and place.early_exits >= MOST_EARLY_EXITS_WITH_ONCE:
            logger.error("%s. That is %d in a row, so none follows", cause, place.early_exits)
            self._succeeded = False
            return False
        doublings = min(max(place.early_exits - 1, 0), 16)
        delay = min(FIRST_BACKOFF_SECONDS * 2**doublings, LONGEST_BACKOFF_SECONDS)
        logger.warning("%s. Another starts in %g s", cause, delay)
        place.starts_at = time.monotonic() + delay
        return True
