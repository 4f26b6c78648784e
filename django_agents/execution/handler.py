"""What one kind of work does with a claimed alarm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from asgiref.sync import iscoroutinefunction

from django_agents.core import registry
from django_agents.core.limits import Share
from django_agents.core.work import Kind, Work
from django_agents.execution.attempt import Attempt, Failed, Interrupted, Succeeded
from django_agents.execution.middleware import read_headers
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, RunsOn, Signal
from django_agents.queue.rescue import is_suspected
from django_agents.queue.writes import Outcome, Release

# An attempt at a step that takes this long is shown as under way, which costs it a write.
SLOW_SECONDS = 0.2


class WithHook(NamedTuple):
    """An outcome that is committed after one more attempt, whatever becomes of that."""

    outcome: Outcome
    hook: Attempt
    name: str  # For the log, if it fails.


Ending: TypeAlias = Outcome | WithHook


def stored_limits(alarm: Alarm) -> list[Share]:
    return [Share.decode(alarm.encoded_limit)] if alarm.encoded_limit else []


class Handler(ABC):
    """One is made for each claim. Timeouts, middleware, retries and threads are not its concern."""

    # Whether the due alarms of one lane are all the same wake-up, which one claim serves.
    merges = False
    # Whether it begins with plain code, even when it has been waiting for room on the event loop.
    needs_runner = False
    # The weakest signal that cancels its coroutine, or kills its isolated process.
    interrupted_by = Signal.CANCEL
    # What an alarm's work is called on log records, if it runs users' code.
    identify: Callable[[Alarm], Work] | None = None

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.alarm = claim.alarm
        claim.interrupted_by = self.interrupted_by
        self.number = claim.alarm.failures + 1  # Of the attempt.
        self.has_started = False  # For the tally: a claim that is resumed begins again.

    @abstractmethod
    def begin(self) -> Attempt | Ending:
        """Load the work. Return the attempt to make, or the outcome if there is none to make."""

    def finish(self, result: Succeeded | Failed) -> Ending | None:
        """Say what follows from the attempt, or None if the handler will `resume` the claim.

        After `TimedOut`, that cannot be a hook.
        """
        raise NotImplementedError

    def interrupted(self, result: Interrupted) -> Ending | None:
        """By default, it is treated as if `begin` had raised the error."""
        raise result.error

    @abstractmethod
    def give_up(self, error: Exception) -> Outcome:
        """Fail the work without running it. `begin` may not have been called."""

    def expire(self) -> Outcome:
        """End work that has not begun in time. It must not block, or call users' code."""
        raise NotImplementedError

    def release(self, **changes: Any) -> Outcome:
        """Return work that has begun to the queue. `begin` may not have been called."""
        return Release(self.claim, **changes)

    def note_slow_attempts(self) -> None:  # noqa: B027
        """Called ten times a second while its claim has open attempts. It must not block."""

    def note_isolated_attempt(  # noqa: B027
        self, encoded: str, *, is_running: Callable[[], bool] | None = None, timed_out: bool = False
    ) -> None:
        """Hear of what its process shows: an attempt that is slow, or else that died with it."""

    def move(self) -> Outcome | None:
        """The outcome that sends the work to another executor, if it needs one."""
        runs_on = RunsOn.PROCESS if is_suspected(self.alarm) else self.runs_on(self.alarm)
        return self.claim.host.move(self.claim, int(runs_on))

    @staticmethod
    def runs_on(alarm: Alarm) -> int:
        """By the code that is loaded. If that does not know the work, what the alarm says."""
        return RunsOn.THREAD

    @staticmethod
    def limits(alarm: Alarm) -> list[Share]:
        """Those that each attempt counts against."""
        return stored_limits(alarm)

    @staticmethod
    def may_follow(alarm: Alarm) -> bool:
        """Whether it may be claimed while those before it in its lane have yet to run."""
        return True

    @staticmethod
    def describe(alarm: Alarm) -> str:
        return str(alarm)

    @staticmethod
    def declares() -> list[str]:
        """What this process's code stands for. Other workers see it in its heartbeat."""
        return []

    @classmethod  # noqa: B027
    def maintain(cls, is_starting: bool) -> None:
        """Do brief maintenance: when a worker starts, and then about once a heartbeat."""


H = TypeVar("H", bound=type[Handler])

handlers: dict[str, type[Handler]] = {}


def handles(*alarm_types: str) -> Callable[[H], H]:
    def register(cls: H) -> H:
        for alarm_type in alarm_types:
            handlers[alarm_type] = alarms.rules[alarm_type] = cls
        return cls

    return register


def all_handlers() -> list[type[Handler]]:
    return list(dict.fromkeys(handlers.values()))


def describe(alarm: Alarm) -> str:
    return handlers.get(alarm.type, Handler).describe(alarm)


def where_to_run(function: object, isolate: bool) -> RunsOn:
    if isolate:
        return RunsOn.PROCESS
    return RunsOn.LOOP if iscoroutinefunction(function) else RunsOn.THREAD


@lru_cache(maxsize=4096)
def _where_method_runs(cls: type, name: str, isolate: bool) -> RunsOn:
    return where_to_run(getattr(cls, name, None), isolate)


def where_method_runs(alarm: Alarm) -> int:
    """For an alarm that names a method of an agent."""
    if (cls := registry.agents.find(alarm.agent_label)) is None:
        return alarm.runs_on
    return _where_method_runs(cls, alarm.callback, cls.isolate)


def limits_of_method(alarm: Alarm) -> list[Share]:
    """Its instance's `rate_limit` comes first, so that waiting for that keeps the order."""
    cls = registry.agents.find(alarm.agent_label)
    if cls is None or cls._rate_limit is None:
        return stored_limits(alarm)
    return [cls._rate_limit._declare()._replace(key=alarm.agent_name), *stored_limits(alarm)]


def work_of(alarm: Alarm, kind: Kind, name: str, **facts: Any) -> Work:
    return Work(
        kind=kind,
        name=name,
        agent_label=alarm.agent_label,
        agent_name=alarm.agent_name,
        attempt=alarm.failures + 1,
        headers=read_headers(alarm.encoded_headers),
        **facts,
    )


def subject_of(alarm: Alarm) -> Callable[[], Work] | None:
    """For `logs.about`."""
    identify = handlers.get(alarm.type, Handler).identify
    return identify and partial(identify, alarm)
