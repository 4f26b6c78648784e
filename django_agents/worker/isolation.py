"""A worker's isolated processes: it gives them claims, and kills them when they must stop.

They run work that has `isolate`, and work that is suspected of crashing workers. The claim stays
the worker's, whose heartbeat so covers a child that is busy with the GIL.
"""

import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Self

from django_agents.core.logs import logger
from django_agents.database import lost_replies
from django_agents.execution import verdicts
from django_agents.execution.handler import SLOW_SECONDS, describe
from django_agents.execution.scoreboard import Board, Slot
from django_agents.queue import rescue
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm
from django_agents.queue.writes import Outcome, PutOff, Release, Write
from django_agents.worker.children import EXIT_SECONDS, Child, Launcher
from django_agents.worker.limits import Limits

FIRST_POLL_SECONDS = 0.0005
POLL_SECONDS = 0.02
IDLE_SECONDS = 300


class CannotStart(Exception):
    pass


class Isolation:
    def __init__(self, launcher: Launcher, limits: Limits) -> None:
        self._launcher = launcher
        self._limits = limits
        self._idle: dict[Child, float] = {}  # Also those that are starting. The latest is last.
        self._busy: set[Child] = set()
        self._leaving: dict[Child, float] = {}
        self._suspects: set[Claim] = set()
        self._wanted = 0
        self._is_closed = False
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    def run(self, claim: Claim) -> Outcome | None:
        """Wait while a child runs the claim. None if the child has committed its outcome."""
        is_suspect = rescue.is_suspected(claim.alarm)
        try:
            with self._as_suspect(claim) if is_suspect else nullcontext():
                if (child := self._take(claim, keeps_spare=not is_suspect)) is None:
                    return Release(claim)
                try:
                    if is_suspect:
                        claim.commit(MarkSuspect(claim))
                    return self._watch(child, claim)
                finally:
                    self._put_back(child)
        except CannotStart as error:
            if (count := claim.alarm.disconnect_count) < rescue.FREE_DISCONNECTS:
                # The database may just have been away. Work that is put off loses its place.
                return Release(claim, disconnect_count=count + 1)
            return PutOff(claim, describe(claim.alarm), str(error))

    def tidy(self) -> None:
        """Bury children that have ended, and dismiss all idle ones but two after a while."""
        now = time.monotonic()
        with self._lock:
            for child, since in list(self._idle.items())[:-2]:
                if now - since > IDLE_SECONDS:
                    self._dismiss(child)
            for child, kill_at in self._leaving.copy().items():
                if child.has_ended():
                    del self._leaving[child]
                    child.close()
                elif now > kill_at:
                    child.kill()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for child in [*self._busy, *self._idle]:
                if child in self._busy or not child.board.is_ready:
                    child.kill()
                if child in self._idle:
                    self._dismiss(child)
        give_up_at = time.monotonic() + EXIT_SECONDS + 1
        while self._leaving and time.monotonic() < give_up_at:
            self.tidy()
            time.sleep(POLL_SECONDS / 2)

    @contextmanager
    def _as_suspect(self, claim: Claim) -> Iterator[None]:
        """One that was running isolated when its whole worker died runs alone, to find out."""
        subject, count = describe(claim.alarm), claim.alarm.crash_count
        logger.warning("%s has lost %d workers, so it is isolated", subject, count)
        while not claim.stopping:
            with self._lock:
                others = [one.alarm for one in self._suspects if rescue.is_suspected(one.alarm)]
                if not others or not any(map(_must_run_alone, [claim.alarm, *others])):
                    self._suspects.add(claim)
                    break
            time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            with self._lock:
                self._suspects.discard(claim)

    def _take(self, claim: Claim, *, keeps_spare: bool) -> Child | None:
        """The first child to be ready, which may be one that has just finished other work."""
        with self._lock:
            self._wanted += 1
        try:
            while not claim.stopping:
                with self._lock:
                    if (child := self._take_ready()) is not None:
                        if keeps_spare and not self._idle:
                            with suppress(CannotStart):
                                self._start()
                        return child
                    if len(self._idle) < min(self._wanted, os.cpu_count() or 1):
                        self._start()
                time.sleep(POLL_SECONDS / 4)
            return None
        finally:
            with self._lock:
                self._wanted -= 1

    def _take_ready(self) -> Child | None:
        for child in reversed(list(self._idle)):
            if child.has_ended():
                self._dismiss(child)
                if not child.board.is_ready:
                    raise CannotStart(f"Its isolated process {child.how_it_ended} at start-up.")
            elif child.board.is_ready:
                del self._idle[child]
                self._busy.add(child)
                return child
        return None

    def _start(self) -> None:
        if self._is_closed:
            return
        try:
            child = Child.start(
                self._launcher, "--child-isolated", *self._limits.flags, is_isolated=True
            )
        except OSError as error:
            raise CannotStart(f"No process could be started to isolate it: {error}") from error
        self._idle = {child: time.monotonic()} | self._idle

    def _put_back(self, child: Child) -> None:
        if child.board.ended != child.board.begun:
            child.kill()
            lost_replies.end_sessions(child.scoreboard.sessions())
        with self._lock:
            self._busy.discard(child)
            self._idle[child] = time.monotonic()
            is_spent = child.board.wants_replacement or child.board.ended != child.board.begun
            if is_spent or child.has_ended() or self._is_closed:
                self._dismiss(child)

    def _dismiss(self, child: Child) -> None:
        del self._idle[child]
        child.hang_up()
        self._leaving[child] = time.monotonic() + EXIT_SECONDS

    def _watch(self, child: Child, claim: Claim) -> Outcome | None:
        board, number = child.board, child.board.ended + 1
        told, pause, noted = None, FIRST_POLL_SECONDS, 0.0
        while not child.has_ended():
            if board.ended == number:
                claim.is_released = board.is_released
                return None
            news = [claim.signal, claim.is_lost, claim.host.stopping, claim.is_queue_paused]
            if news != told:
                told, order = news, [number, claim.alarm.pk, claim.alarm.token]
                child.send(json.dumps([*order, *news]).encode() + b"\n")
            claim.is_spared = board.spared == number
            if noted < (since := board.running_since) <= time.monotonic() - SLOW_SECONDS:
                _note_slow(claim, board, noted := since)
            if overdue := child.scoreboard.overdue():
                verdict = verdicts.timed_out(claim.alarm.encoded_verdict, overdue[0])
                child.kill(wait=EXIT_SECONDS)
                _note_cut_off(claim, board, timed_out=True)
                return Release(claim, encoded_verdict=verdict)
            if claim.must_be_interrupted():
                child.kill(wait=EXIT_SECONDS)
                _note_cut_off(claim, board)
                logger.info(
                    "%s is no longer wanted, so its process was killed", describe(claim.alarm)
                )
                return Release(claim)
            time.sleep(pause)
            pause = min(pause * 1.2, POLL_SECONDS)
        if board.ended == number or claim.is_concluded:
            return None
        if board.begun != number:
            raise CannotStart(f"Its isolated process {child.how_it_ended} before it began.")
        logger.warning("The process of %s %s", describe(claim.alarm), child.how_it_ended)
        _note_cut_off(claim, board)
        return Crashed(claim, child)


def _note_slow(claim: Claim, board: Board, since: float) -> None:
    """The child cannot, since its code may hold the GIL."""

    def is_running() -> bool:
        return bool(board.running_since == since)

    encoded = board.open_attempt.decode()
    if is_running() and (handler := claim.handler) is not None:
        handler.note_isolated_attempt(encoded, is_running=is_running)


def _note_cut_off(claim: Claim, board: Board, *, timed_out: bool = False) -> None:
    board.running_since = 0
    if board.open_attempt and (handler := claim.handler) is not None:
        with suppress(ValueError):  # It died while it wrote that, before the call.
            handler.note_isolated_attempt(board.open_attempt.decode(), timed_out=timed_out)


def _must_run_alone(alarm: Alarm) -> bool:
    return alarm.suspect_token is not None and alarm.crash_count > rescue.SHARED_CRASHES


class MarkSuspect(Write):
    """If the whole worker dies from here on, that counts against this work."""

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        for alarm in (write.claim.alarm for write in writes):
            Alarm.objects.filter(pk=alarm.pk).update(suspect_token=alarm.token)


class Crashed(Release):
    """For work with `isolate`, that fails the attempt. For a suspect, it counts as a crash."""

    def __init__(self, claim: Claim, child: Child) -> None:
        super().__init__(claim)
        self._cause = f"Its process {child.how_it_ended}."
        self._asks_for_isolation = bool(child.board.is_by_choice)
        blamed = [slot for slot in child.scoreboard.under_way() if slot.has_retry]
        self._slot = Slot.from_buffer_copy(blamed[0]) if blamed else None

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        for write in writes:
            # The child has reset the count if it recorded anything.
            rows = Alarm.objects.filter(pk=write.claim.alarm.pk)
            write._judge(rows.values_list("crash_count", flat=True).get() + 1)

    def _judge(self, count: int) -> None:
        assert self.changes is not None
        self.changes["suspect_token"] = None  # It does not take its worker along.
        slot, earlier = self._slot, self.claim.alarm.encoded_verdict
        if slot is not None and self._asks_for_isolation:
            self.changes["encoded_verdict"] = verdicts.crashed(earlier, slot, self._cause)
        elif slot is not None and slot.is_item and count >= rescue.MOST_CRASHES:
            verdict = verdicts.crashed(earlier, slot, rescue.CRASHED_TOO_OFTEN, may_retry=False)
            self.changes["encoded_verdict"] = verdict
        else:
            self.changes["crash_count"] = count
