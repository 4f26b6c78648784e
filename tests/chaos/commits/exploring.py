"""Plays a scenario again and again, and each time kills the worker at a commit not yet tried.

A commit is known by what it writes, and by how many such came before it. So it does not matter if
threads commit in another order next time. The end comes when a worker gets through alive, and then
each of its commits has been tried.
"""

import gc
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from multiprocessing.connection import wait

from django.db import connection

from django_agents.database.clock import clock
from django_agents.database.compiled.queries import Prepared
from django_agents.models import Alarm
from django_agents.models import Worker as WorkerRow
from django_agents.queue.models import State
from django_agents.worker.heartbeat import mark_stopped
from django_agents.worker.inline import InlineWorker
from django_agents.worker.supervisor import Supervisor
from django_agents.worker.worker import Worker
from tests.chaos.commits import reference
from tests.chaos.commits.reference import CommitDesk, Outside
from tests.chaos.commits.watching import watch_new_connections
from tests.support.waiting import PATIENCE

forks = multiprocessing.get_context("fork")
IDLE_SECONDS = 0.01


@Prepared
def _alarms():
    return Alarm.objects.exclude(state=State.FAILED).values_list("state", "due_at")


class Explorer:
    def __init__(self, scenario, side, directory):
        self.start = reference.SCENARIOS[scenario]
        self.side = side
        self.tried = directory / f"{scenario}-{side}.commits"
        self.tried.touch()
        Outside.journal = directory / "outside"
        # Time stands ready to jump, so that no wait takes any, and none is over too soon.
        self._skipped = forks.RawValue("d", 0)
        self._rounds = 0

    def explore(self):
        """What came of the crash at each commit, and of none."""
        logging.disable(logging.ERROR)
        with clock.following(lambda: datetime.fromtimestamp(self._now(), UTC)):
            self._warm_up()
            outcomes = {}
            while "no crash" not in outcomes:
                commit, outcome = self._play()
                outcomes[commit] = outcome
        return outcomes

    def _now(self):
        return time.time() + self._skipped.value

    def _begin(self):
        self._rounds += 1
        Outside.journal.write_text("")
        desk = CommitDesk(f"{self.tried.stem}-{self._rounds}")
        self.start(desk)
        return desk

    def _warm_up(self):
        """Fill the caches that each fork would otherwise fill for itself."""
        self._begin()
        worker = InlineWorker()
        while self._is_busy() or self._move_on():
            while claim := worker.claim_next():
                worker.run(claim)
        gc.freeze()

    def _play(self):
        desk = self._begin()
        if self._is_finished_by(self._work_until_a_new_commit):
            return "no crash", reference.outcome(desk)
        commit = self.tried.read_text().splitlines()[-1]
        steps = reference.steps_of(desk).filter(status="complete")
        recorded, calls_before = {str(step) for step in steps}, len(Outside.calls())
        assert self._is_finished_by(self._work), f"The worker after {commit!r} died too."
        outcome = reference.outcome(desk)
        called = {name.partition(" (")[0] for name, _ in Outside.calls()[calls_before:]}
        if recorded & called:
            outcome["recorded, and yet run again"] = sorted(recorded & called)
        return commit, outcome

    def _is_finished_by(self, work):
        connection.close()
        line, workers_end = forks.Pipe()
        process = forks.Process(target=work, args=[workers_end])
        process.start()
        give_up_at = time.monotonic() + PATIENCE
        try:
            while process.is_alive():
                assert time.monotonic() < give_up_at, f"Stuck: {list(Alarm.objects.values())}"
                if line in wait([line, process.sentinel], timeout=1):
                    line.recv()
                    is_busy = self._is_busy()
                    if not is_busy and not self._move_on():
                        return True
                    line.send(not is_busy)
            assert process.exitcode == -signal.SIGKILL, f"It exited with {process.exitcode}."
            return False
        finally:
            process.kill()
            process.join()
            # As the parent of a dead process does, which spares the wait for its timeout.
            for worker in WorkerRow.objects.filter(stopped_at=None):
                mark_stopped(worker.pk)

    def _is_busy(self):
        return any(state != State.SLEEPING or at <= clock.now() for state, at in _alarms())

    def _move_on(self):
        """Let come what the work is waiting for. False if it is over."""
        if reference.answer():
            return True
        next_due = min((at.timestamp() for _, at in _alarms()), default=None)
        if next_due is not None:
            self._skipped.value += max(next_due - self._now(), 0)
        return next_due is not None

    def _work(self, line):
        worker = Worker(threads=1)

        def ask_for_news():
            while True:
                time.sleep(IDLE_SECONDS)
                if not worker.held:
                    line.send("Idle.")
                    if line.recv():
                        worker.expect_work()

        threading.Thread(target=ask_for_news, daemon=True).start()
        Supervisor(worker).run()

    def _work_until_a_new_commit(self, line):
        tried, seen, lock = set(self.tried.read_text().splitlines()), Counter(), threading.Lock()

        @contextmanager
        def around_commit(writes):
            with lock:
                seen[writes] += 1
                commit = f"{writes} #{seen[writes]}"
                if commit not in tried:
                    if self.side == "after":
                        yield
                    with self.tried.open("a") as file:
                        file.write(f"{commit}\n")
                    os.kill(os.getpid(), signal.SIGKILL)
            yield

        watch_new_connections(around_commit)
        self._work(line)
