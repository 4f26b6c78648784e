"""An isolated process: it runs its parent's claims, one at a time, on the main thread."""

import faulthandler
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from queue import SimpleQueue

from django.db import Error, connections

from django_agents.core.logs import logger
from django_agents.core.untraced import untraced
from django_agents.database import lifecycle, lost_replies, watchdog
from django_agents.database.transactions import PATIENCE_SECONDS, is_transient, worker_transaction
from django_agents.execution import defaults, kernel, loop, thread_state
from django_agents.execution.context import untimed
from django_agents.execution.executors.main_thread import MainThreadExecutor
from django_agents.execution.handler import handlers
from django_agents.execution.scoreboard import Scoreboard
from django_agents.queue import notify, store
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, RunsOn, Worker
from django_agents.queue.writes import Outcome, Write
from django_agents.signals import worker_started, worker_stopping
from django_agents.worker.children import parents_pipe
from django_agents.worker.host import CommittingHost
from django_agents.worker.limits import Limits
from django_agents.worker.pool import pools_for_sync_calls

# For users' code. The two threads that commit may have one each.
CONNECTIONS = 2
TICK_SECONDS = 0.25
SIGNALS = set(signal.Signals) & signal.valid_signals()  # Windows lists events among the first.


class IsolatedWorker(CommittingHost):
    is_isolated = True

    def __init__(self, scoreboard: Scoreboard, limits: Limits) -> None:
        super().__init__()
        lifecycle.limit(CONNECTIONS, untimed=untimed)
        lost_replies.listeners.append(scoreboard.post_session)
        self._connections = lifecycle.ThreadConnections(runs_users_code=True)
        self.executor = MainThreadExecutor(scoreboard, pools_for_sync_calls(threads=1)[1])
        self._scoreboard, self._board = scoreboard, scoreboard.board
        self._limits = limits
        self._orders: SimpleQueue[tuple[int, int, int] | None] = SimpleQueue()
        self._news: dict[int, list[int]] = {}  # The parent's latest, by the claim's number.
        self._claim: Claim | None = None
        self._settled = threading.Event()

    def run(self) -> None:
        faulthandler.enable(all_threads=False)  # So that the log shows where a crash was.
        # A service manager may signal every process. The parent decides when this one stops.
        signal.signal(signal.SIGTERM, self._on_sigterm)
        for thread in (self.committer, self.committer.retry_committer):
            thread.start()
        for duty, arguments in ((self._read_orders, [parents_pipe()]), (self._tick, [])):
            threading.Thread(target=duty, args=arguments, name="agents-child", daemon=True).start()
        notify.local_workers.append(self)
        self.send(worker_started)
        self._connections.close()
        context = defaults.new_context(defaults.script_prefix())
        self._board.is_ready = True
        while order := self._orders.get():
            number, alarm_id, token = order
            if (alarm := untraced(_load, alarm_id, token)) is not None:
                self._work(number, alarm, context)
            self._connections.tidy()
            self._limits.check_memory()
            if self._limits.reached:
                logger.info("An isolated process makes way for another: %s", self._limits.reached)
                self._board.wants_replacement = True
            self._board.begun = self._board.ended = number
        self.send(worker_stopping)

    def move(self, claim: Claim, runs_on: int) -> None:
        self._board.is_by_choice = handlers[claim.alarm.type].runs_on(claim.alarm) == RunsOn.PROCESS

    def spare(self, claim: Claim) -> None:
        super().spare(claim)
        self._board.spared = self._board.begun

    def show_attempt(self, encoded: str, running_since: float = 0) -> None:
        self._scoreboard.show_attempt(encoded, running_since)

    def conclude(self, outcome: Outcome) -> None:
        if outcome.claim.conclude():
            self._board.is_released = outcome.is_release
            outcome.claim.flush()
            if self.commit_here(outcome):
                self.on_settled([outcome])
            else:
                self.submit(outcome)

    def has_one_job(self) -> bool:
        return threading.current_thread() is threading.main_thread()

    def on_settled(self, writes: Sequence[Write]) -> None:
        super().on_settled(writes)
        if any(isinstance(write, Outcome) for write in writes):
            self._settled.set()

    def try_writing(self) -> None:
        with worker_transaction():
            Worker.objects.filter(pk=0).update(pid=0)

    def expect_work(self) -> None:
        """The parent looks for more when this claim ends."""

    def on_signal(self, alarm_ids: Iterable[int], signal: int) -> None:
        if (claim := self._claim) is not None and claim.alarm.pk in alarm_ids:
            claim.hear(signal)

    def _on_sigterm(self, *_: object) -> None:
        self.stopping = self._board.wants_replacement = True

    def _work(self, number: int, alarm: Alarm, context: Context) -> None:
        self._limits.admits_another()
        self._settled.clear()
        self._board.is_by_choice, self._board.begun = False, number
        self._claim = Claim(alarm, self)
        self._pass_on_news()
        thread_state.reset()
        with _own_signal_handlers(), loop.for_async_to_sync():
            kernel.process(self._claim, context)
        self._settled.wait()
        self.show_attempt("")
        self._claim = None

    def _read_orders(self, pipe: int) -> None:
        with open(pipe, "rb") as lines:
            for line in lines:
                number, alarm_id, token, *news = json.loads(line)
                is_new, self._news = number not in self._news, {number: news}
                self._pass_on_news()
                if is_new:
                    self._orders.put((number, alarm_id, token))
        if self._claim is not None:
            os._exit(1)  # The parent is dead, and its claims will go to others.
        self._orders.put(None)

    def _pass_on_news(self) -> None:
        claim = self._claim
        if claim is not None and (news := self._news.get(self._board.begun)):
            claim.hear(news[0])
            claim.is_lost |= bool(news[1])
            self.stopping |= bool(news[2])
            claim.is_queue_paused |= bool(news[3])

    def _tick(self) -> None:
        while all(thread.is_alive() for thread in (self.committer, self.committer.retry_committer)):
            lifecycle.close_idle()
            watchdog.sever_overdue()
            time.sleep(TICK_SECONDS)
        os._exit(1)


def _load(alarm_id: int, token: int) -> Alarm | None:
    """Wait out trouble with the database, which is no fault of the work."""
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return next(iter(store.claimed(alarm_id, token)), None)
        except Error as error:
            if not is_transient(error) or time.monotonic() > give_up_at:
                raise
        connections.close_all()
        time.sleep(TICK_SECONDS / 2)


@contextmanager
def _own_signal_handlers() -> Iterator[None]:
    """An alarm or a handler that one job leaves behind must not hit the next."""
    before = {number: signal.getsignal(number) for number in SIGNALS}
    try:
        yield
    finally:
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            if handler is not None and signal.getsignal(number) is not handler:
                signal.signal(number, handler)
