"""Memory that a child process shares with its parent, saying which attempts it is making.

The parent can read it when the child no longer answers: when it is frozen, or dead.
"""

import ctypes
import math
import mmap
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from django_agents.database.lost_replies import ServerSession
from django_agents.execution.attempt import Attempt
from django_agents.execution.tally import Table
from django_agents.queue.claim import Claim

MOST_ATTEMPTS = 16_384
MOST_SESSIONS = 64
LONGEST_OPEN_ATTEMPT = 16_384  # It has three names, as JSON.


class Slot(ctypes.Structure):
    _fields_ = (
        ("alarm_id", ctypes.c_int64),  # 0 while the slot is free.
        ("token", ctypes.c_int64),
        ("key", ctypes.c_char * 32),
        ("expires_at", ctypes.c_double),
        ("has_retry", ctypes.c_bool),
        ("is_item", ctypes.c_bool),
    )


class Board(ctypes.Structure):
    _fields_ = (
        ("is_ready", ctypes.c_bool),
        ("wants_replacement", ctypes.c_bool),
        # Of a worker.
        ("worker_id", ctypes.c_int64),
        ("ticked_at", ctypes.c_double),
        # Of an isolated process: the numbers of its latest claims, counted from 1.
        ("begun", ctypes.c_int64),
        ("spared", ctypes.c_int64),
        ("ended", ctypes.c_int64),
        ("is_by_choice", ctypes.c_bool),  # Whether its work has `isolate`, or is only a suspect.
        ("is_released", ctypes.c_bool),
        # The attempt at a step whose end it has yet to record, and since when that runs, or 0.
        ("open_attempt", ctypes.c_char * LONGEST_OPEN_ATTEMPT),
        ("running_since", ctypes.c_double),
        # Its latest sessions on the database server, for the parent to end if it dies.
        ("sessions_seen", ctypes.c_int64),
        ("sessions", ctypes.c_double * 3 * MOST_SESSIONS),
        ("slots_used", ctypes.c_int64),
        ("slots", Slot * MOST_ATTEMPTS),
        ("tally", Table),
    )


class Scoreboard:
    def __init__(self, handle: str) -> None:
        """`handle` is a file descriptor, or on Windows a name."""
        self.handle = handle
        if sys.platform == "win32":
            self._memory = mmap.mmap(-1, ctypes.sizeof(Board), handle)
        else:
            os.set_inheritable(int(handle), False)
            self._memory = mmap.mmap(int(handle), ctypes.sizeof(Board))
        self.board = Board.from_buffer(self._memory)
        self._free = list(reversed(range(MOST_ATTEMPTS)))

    @classmethod
    def create(cls) -> Self:
        if sys.platform == "win32":
            return cls(f"django-agents-{secrets.token_hex(16)}")
        if sys.platform == "linux":  # A container may have no writable directory.
            descriptor = os.memfd_create("scoreboard")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, ctypes.sizeof(Board))
        return cls(str(descriptor))

    def close(self) -> None:
        if sys.platform != "win32":
            os.close(int(self.handle))

    def post(self, claim: Claim, attempt: Attempt) -> int | None:
        with suppress(IndexError):  # Beyond the last slot, the parent cannot time it out.
            index = self._free.pop()
            slot, deadline = self.board.slots[index], attempt.deadline
            slot.token, slot.key = claim.alarm.token or 0, attempt.key.encode()
            slot.has_retry, slot.is_item = attempt.retry is not None, attempt.is_item
            slot.expires_at = math.inf
            if deadline is not None:
                deadline.on_change = lambda: setattr(slot, "expires_at", deadline.expires_at)
                deadline.on_change()
            slot.alarm_id = claim.alarm.pk
            self.board.slots_used = max(self.board.slots_used, index + 1)
            return index
        return None

    def remove(self, index: int, attempt: Attempt) -> None:
        if attempt.deadline is not None:
            attempt.deadline.on_change = None
        self.board.slots[index].alarm_id = 0
        self._free.append(index)

    def show_attempt(self, encoded: str, running_since: float) -> None:
        """In an order that lets the parent tell a whole text from one that is being replaced."""
        self.board.running_since = 0
        self.board.open_attempt = encoded.encode()
        self.board.running_since = running_since

    def post_session(self, session: ServerSession) -> None:
        self.board.sessions_seen = count = self.board.sessions_seen + 1
        self.board.sessions[count % MOST_SESSIONS][:] = session

    def sessions(self) -> list[ServerSession]:
        return [ServerSession.of(row) for row in self.board.sessions if row[1]]

    def under_way(self) -> Iterator[Slot]:
        return (slot for slot in self.board.slots[: self.board.slots_used] if slot.alarm_id)

    def overdue(self, by: float = 0) -> list[Slot]:
        return [slot for slot in self.under_way() if slot.expires_at + by <= time.monotonic()]
