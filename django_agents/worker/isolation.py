"""Runs work that is suspected of crashing workers in a process of its own, to confirm it."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from django.db import Error, connections
from django.db.models import Q

from django_agents.core.logs import logger
from django_agents.database import transactions
from django_agents.execution.handler import describe
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm
from django_agents.queue.ready import new_id
from django_agents.queue.rescue import FREE_DISCONNECTS
from django_agents.queue.writes import Outcome, PutOff, Release
from django_agents.worker.heartbeat import RETRY_SECONDS, Heartbeat, mark_stopped


class Handover(NamedTuple):
    """What the new process is told: who it is, and which claim to take over."""

    worker_id: int
    alarm_id: int
    token: int

    @classmethod
    def parse(cls, text: str) -> "Handover":
        return cls(*map(int, text.split(":")))

    def __str__(self) -> str:
        return ":".join(map(str, self))

    def accept(self, heartbeat: Heartbeat) -> Alarm | None:
        """Wait out trouble with the database: to exit with the claim would count as a crash."""
        give_up_at = time.monotonic() + transactions.PATIENCE_SECONDS
        while True:
            try:
                heartbeat.beat()
                return self._take_claim()
            except Error as error:
                if not transactions.is_transient(error) or time.monotonic() > give_up_at:
                    raise
            connections.close_all()
            time.sleep(RETRY_SECONDS / 5)

    def _take_claim(self) -> Alarm | None:
        with transactions.worker_transaction():
            alarm = Alarm.objects.filter(pk=self.alarm_id)
            # It is ours already if a COMMIT went through whose answer never came.
            offered = alarm.filter(Q(token=self.token) | Q(worker_id=self.worker_id))
            if not offered.update(worker_id=self.worker_id, token=new_id()):
                return None
            return alarm.get()


def run_isolated(claim: Claim, grace: float) -> Outcome:
    """Wait for the process to end. The outcome counts only if it never took the claim over."""
    subject = describe(claim.alarm)
    logger.warning("%s has lost %d workers, so it is isolated", subject, claim.alarm.crash_count)
    handover = Handover(new_id(), claim.alarm.pk, claim.alarm.token or 0)
    try:
        process = spawn_runagents(f"--isolated={handover}", f"--grace={grace}")
    except OSError as error:
        return PutOff(claim, subject, f"No process could be started to isolate it: {error}")
    was_told_to_stop = False
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
        if claim.host.stopping and not was_told_to_stop:
            was_told_to_stop = True
            process.terminate()
    with suppress(Error):  # Then its heartbeat runs out instead.
        transactions.retry_on_contention(lambda: mark_stopped(handover.worker_id))
    connections.close_all()  # On MySQL, a worker's lock timeouts would stay on for users' code.
    if was_told_to_stop:
        return Release(claim)
    if claim.alarm.disconnect_count < FREE_DISCONNECTS:
        # The database may just have been away. Work that is put off loses its place in its lane.
        return Release(claim, disconnect_count=claim.alarm.disconnect_count + 1)
    return PutOff(
        claim, subject, f"Its process ended with status {process.returncode} at start-up."
    )


def spawn_runagents(*arguments: str, stdin: int = subprocess.DEVNULL) -> "subprocess.Popen[bytes]":
    """A fresh interpreter with this one's settings and import path. A fork would share sockets."""
    path = os.pathsep.join(entry or os.getcwd() for entry in sys.path)
    command = [sys.executable, "-m", "django", "runagents", "--skip-checks", *arguments]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, stdin=stdin)
