"""What the `agents` fixture and `AgentsTestMixin` give a test."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

import time_machine
from asgiref.sync import sync_to_async
from django.utils import timezone
from django.utils.asyncio import async_unsafe

from django_agents.core import plain_json
from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import AgentsError, ClaimLost
from django_agents.core.moments import after, to_utc
from django_agents.core.names import check_name, quoted, suggest
from django_agents.database.clock import clock
from django_agents.database.routing import connection
from django_agents.live import store, watchers
from django_agents.live.frames import DISCONNECT
from django_agents.models import Frame
from django_agents.queue import expiry, notify, rescue
from django_agents.queue.claim import Claim
from django_agents.queue.limits import figures
from django_agents.queue.writes import Outcome
from django_agents.schedules import declarations
from django_agents.testing.autocommit import as_in_autocommit
from django_agents.worker.inline import InlineWorker
from django_agents.workflows import warm
from django_agents.workflows.api import results

if TYPE_CHECKING:
    from django_agents.agent import Agent

# Work that keeps making more of itself, with no time passing, would never let `drain` return.
MOST_PER_DRAIN = 100_000


class Kit:
    """The clock stands still, except when the test moves it.

    Attributes:
        declared_schedules: Turn it off to keep the project's `@cron` and `@every` out of a test.
    """

    def __init__(self) -> None:
        self.declared_schedules = True
        self._worker = KitWorker()

    @contextmanager
    def opened(self) -> Iterator[Self]:
        with ExitStack() as stack:
            # Given a datetime, time-machine would also change the zone of `datetime.now()`.
            start = math.ceil(time.time())
            self._traveller = stack.enter_context(time_machine.travel(start, tick=False))
            stack.enter_context(clock.following(timezone.now))
            stack.enter_context(watchers.recording())
            results.stand_in.append(lambda: self.drain(raise_errors=False))
            stack.callback(results.stand_in.pop)
            stack.callback(warm.clear)
            yield self
        self._check_crashes_came()

    def drain(self, *, raise_errors: bool = True) -> None:
        """Run all that is due. Then raise the first final failure, if there was one."""
        __tracebackhide__ = True
        self._prepare()
        failures = self._run_due()
        if failures and raise_errors:
            raise failures[0]

    def advance(self, duration: Duration, *, raise_errors: bool = True) -> None:
        """Move the clock on, stopping at each due time on the way to run what is due."""
        __tracebackhide__ = True
        end = after(clock.now(), to_timedelta(duration))
        self._prepare()
        failures = self._run_due()
        while not self._worker.has_crashed and (due := self._next_stop(end)) and due <= end:
            self.travel_to(max(due, clock.now()))
            failures += self._run_due()
        self.travel_to(max(end, clock.now()))  # Slow work is played by moving the clock.
        if failures and raise_errors:
            raise failures[0]

    async def adrain(self, *, raise_errors: bool = True) -> None:
        """The async form of `drain`. Async work runs on the test's own event loop."""
        __tracebackhide__ = True
        await sync_to_async(self.drain)(raise_errors=raise_errors)

    async def aadvance(self, duration: Duration, *, raise_errors: bool = True) -> None:
        """The async form of `advance`."""
        __tracebackhide__ = True
        await sync_to_async(self.advance)(duration, raise_errors=raise_errors)

    def travel_to(self, moment: datetime) -> None:
        """Set the clock, and run nothing: a downtime. A naive time is in `TIME_ZONE`."""
        moment = to_utc(moment)
        self._traveller.shift(moment - clock.now())
        if abs(clock.now() - moment) > timedelta(milliseconds=1):
            raise AgentsError(
                "Something else has frozen the time since the test kit opened. "
                "Use agents.travel_to() in its place."
            )

    def crash_after(self, step: str) -> None:
        """Lose the worker once, when it has recorded this step; or "stash", for a fiber."""
        self._worker.crash_points.append(check_name(step, "step"))

    def frames(self, agent: "Agent") -> list[Any]:
        """What the clients of `agent` would have received, in order."""
        rows = Frame.objects.filter(reader=watchers.RECORDER, agent_id=agent._address.id)
        sent = (message for row in rows.order_by("id") for message in store.unpack(row.text))
        return [
            plain_json.decode(message.text)
            for message in sent
            if not message.topic.startswith(DISCONNECT)
        ]

    async def aframes(self, agent: "Agent") -> list[Any]:
        """The async form of `frames`."""
        return await sync_to_async(self.frames)(agent)

    def _check_crashes_came(self) -> None:
        """Otherwise a misspelt name would leave a test of recovery that tests none."""
        if self._worker.crash_points:
            name = self._worker.crash_points[0]
            others = self._worker.checkpoints - {name}
            raise AgentsError(
                f"crash_after({quoted(name)}) crashed nothing: no such step was recorded after "
                f"that call.{suggest(name, others)}"
            )

    @async_unsafe("In an async test, await agents.adrain() or agents.aadvance().")
    def _prepare(self) -> None:
        if self._worker.running is not None:
            raise AgentsError(
                "Running work cannot wait for other work under the test kit, which has one thread."
            )
        self._worker.has_crashed = False
        figures.publish_declared()
        if self.declared_schedules:
            declarations.synchronise(is_starting=True)

    def _next_stop(self, end: datetime) -> datetime | None:
        times = [self._worker.ready.next_due(), expiry.first_by(end)]
        return min(filter(None, times), default=None)

    def _run_due(self) -> list[BaseException]:
        """Stops short at a crash, and leaves the recovery to the next call."""
        worker = self._worker
        worker.rescue_the_dead()
        failures: list[BaseException] = []
        for _ in range(MOST_PER_DRAIN):
            if (claim := worker.claim_next()) is None:
                if worker.expire_overdue():
                    continue
                return failures
            outcome = worker.run(claim)
            if outcome is not None and outcome.failure is not None:
                failures.append(outcome.failure)
            if worker.has_crashed:
                warm.clear()
                return failures
        raise AgentsError(
            f"Work is still due after {MOST_PER_DRAIN:,} runs. Does it queue itself without end?"
        )


class KitWorker(InlineWorker):
    def __init__(self) -> None:
        super().__init__()
        self.crash_points: list[str] = []
        self.checkpoints: set[str] = set()
        self.has_crashed = False
        self.running: Claim | None = None

    def run(self, claim: Claim) -> Outcome | None:
        self.running = claim
        notify.local_workers.append(self)
        try:
            with as_in_autocommit(connection()):
                return super().run(claim)
        finally:
            notify.local_workers.remove(self)
            self.running = None

    def passed(self, claim: Claim, checkpoint: str) -> None:
        self.checkpoints.add(checkpoint)
        if checkpoint in self.crash_points:
            self.crash_points.remove(checkpoint)
            self.has_crashed = True
            claim.conclude()  # No outcome follows, as after `kill -9`.
            raise ClaimLost("The test crashed this worker.")

    def rescue_the_dead(self) -> None:
        for worker_id in rescue.silent_among(rescue.holders()):
            # The test asked for this worker's crash, so a warning would be a false alarm.
            rescue.rescue(worker_id, lambda: True, quietly=worker_id == self.id)

    def expect_work(self) -> None:
        """The kit looks for work when the test says so."""

    def on_signal(self, alarm_ids: Iterable[int], signal: int) -> None:
        if self.running is not None and self.running.alarm.pk in alarm_ids:
            self.running.signal = signal
