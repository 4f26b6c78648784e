"""How often failed work is tried, and how long it waits in between."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_tz
from inspect import iscoroutinefunction
from random import SystemRandom
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

from django_agents.core.durations import Duration, to_timedelta, took
from django_agents.core.errors import (
    AgentsError,
    InvalidArgument,
    InvalidType,
    NonRetryableError,
    UnreadableValue,
)
from django_agents.core.logs import logger
from django_agents.core.moments import EPOCH, LATEST, LEAST_TIMESTAMP, after, parse_moment, to_utc
from django_agents.core.names import quoted, shown, suggest, type_name

Backoff: TypeAlias = Literal["exponential", "linear", "constant"]
On: TypeAlias = type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], object]

MAX_ATTEMPTS = 1_000_000_000
MOST_DELAYS = 1_000

_TEN_MINUTES = timedelta(minutes=10)
_DEFAULT_WAITS = timedelta(seconds=1), _TEN_MINUTES, "exponential"
# Doubling one microsecond this often passes every allowed max_delay.
_MOST_DOUBLINGS = 64
# It has no state for forked workers to share, or for `random.seed()` to synchronise.
_jitter = SystemRandom()


class _Default(int):
    """Tells a number that was left out from the same one given."""


_THREE = _Default(3)


class _Postponement(AgentsError):
    _when: timedelta | datetime | None = None

    def _set(self, when: Duration | datetime | None) -> None:
        try:
            self._when = _read_when(when)
        except InvalidArgument as error:
            raise UnreadableWait(f"{error} It can also be a datetime.") from None

    def __str__(self) -> str:
        if isinstance(self._when, datetime):
            return f"Asked to wait until {self._when:%F %T} UTC."
        length = "" if self._when is None else f" {took(self._when.total_seconds())}"
        return f"Asked to wait{length}."


class UnreadableWait(InvalidArgument):
    """It may be a server's odd header, so the policy retries it whatever its `on` says."""


class RetryAfter(_Postponement):
    """Raise this to fail the attempt, and have the next one begin at `when`.

    `when` is a duration, a datetime, or the text of a `Retry-After` header. None, as for a missing
    header, leaves the wait to the retry policy.
    """

    def __init__(self, when: Duration | datetime | None = None) -> None:
        super().__init__(when)
        self._set(when)


class Snooze(_Postponement):
    """As `RetryAfter`, but nothing has failed, and no attempt is used."""

    def __init__(self, when: Duration | datetime | None = None) -> None:
        super().__init__(when)
        self._set(when)


@dataclass(frozen=True, init=False, repr=False)
class Retry:
    """A retry policy. `attempts` counts the first try, and None is no end.

    Left out, `max_delay` is 10 minutes, or `delay` if that is longer. `delays` gives the exact
    waits instead, of which the last repeats. With `on`, other errors fail at once.
    """

    attempts: int | None
    delay: timedelta
    max_delay: timedelta
    backoff: Backoff
    delays: tuple[timedelta, ...] | None
    on: Any  # A tuple of classes, a function, or None.
    # Whether an error that a step names in `raises` is retried like any other before it is raised.
    _retries_expected_errors: ClassVar[bool] = False

    def __init__(
        self,
        attempts: int | None = _THREE,
        delay: Duration = 1,
        max_delay: Duration = _TEN_MINUTES,
        backoff: Backoff = "exponential",
        *,
        delays: Sequence[Duration] | None = None,
        on: On | None = None,
    ) -> None:
        first = to_timedelta(delay, "delay")
        longest = to_timedelta(max_delay, "max_delay")
        if first > longest and max_delay is not _TEN_MINUTES:
            raise InvalidArgument(
                f"delay ({first}) is longer than max_delay ({longest}). "
                "Raise max_delay, or leave it out."
            )
        exact = None if delays is None else _check_delays(delays)
        if exact and (first, longest, _check_backoff(backoff)) != _DEFAULT_WAITS:
            raise InvalidArgument("Give either delays, or delay, max_delay and backoff.")
        if exact and attempts is _THREE:
            attempts = max(_THREE, len(exact) + 1)
        object.__setattr__(self, "attempts", _check_attempts(attempts))
        object.__setattr__(self, "delay", first)
        object.__setattr__(self, "max_delay", max(first, longest))
        object.__setattr__(self, "backoff", _check_backoff(backoff))
        object.__setattr__(self, "delays", exact)
        object.__setattr__(self, "on", None if on is None else _check_on(on))

    def __repr__(self) -> str:
        given = {k: v for k, v in vars(self).items() if v is not None or k == "attempts"}
        return f"Retry({', '.join(f'{name}={value!r}' for name, value in given.items())})"

    def next_attempt_at(self, error: BaseException, attempt: int, now: datetime) -> datetime | None:
        """When to try again after `error` has ended attempt 1, 2, ..., if at all."""
        is_last = self.attempts is not None and attempt >= self.attempts
        if is_last and not isinstance(error, Snooze):
            return None
        if isinstance(error, _Postponement):
            when = self.delay_after(attempt) if error._when is None else error._when
            return max(when, now) if isinstance(when, datetime) else min(now + when, LATEST)
        if isinstance(error, NonRetryableError) or not self._covers(error):
            return None
        return after(now, self.delay_after(attempt))

    def _covers(self, error: BaseException) -> bool:
        if self.on is None or isinstance(error, UnreadableWait):
            return True
        try:
            if isinstance(error, self.on) if isinstance(self.on, tuple) else self.on(error):
                return True
        except Exception:
            logger.exception("The function in Retry(on=...) failed, so %r is not retried", error)
        return isinstance(error, BaseExceptionGroup) and all(map(self._covers, error.exceptions))

    def delay_after(self, attempt: int) -> timedelta:
        """The wait after failed attempt 1, 2, ...: from half to all of the nominal delay."""
        if attempt < 1:
            raise InvalidArgument(f"Attempts are counted from 1, not {attempt}.")
        if self.delays is not None:
            return self.delays[min(attempt, len(self.delays)) - 1]
        factor = {
            "exponential": 1 << min(attempt - 1, _MOST_DOUBLINGS),
            "linear": attempt,
            "constant": 1,
        }[self.backoff]
        tick = timedelta.resolution
        nominal = min(self.delay // tick * factor, self.max_delay // tick)
        return tick * _jitter.randint(nominal - nominal // 2, nominal)

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "attempts": self.attempts,
            "delay": self.delay.total_seconds(),
            "max_delay": self.max_delay.total_seconds(),
            "backoff": self.backoff,
        }
        if self.delays is not None:
            data["delays"] = [delay.total_seconds() for delay in self.delays]
        if isinstance(self.on, tuple):
            data["on"] = [_path_of(cls) for cls in self.on]
        elif isinstance(self.on, _Named):
            data["on"] = list(self.on.paths)
        elif self.on is not None:
            raise InvalidType(
                "This retry policy would be stored, and a function in Retry(on=...) cannot be. "
                "Name exception classes, or put the policy on the class or in @options."
            )
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        try:
            first = data["attempts"], data["delay"], data["max_delay"], data["backoff"]
            on = _Named(tuple(data["on"])) if "on" in data else None
            return cls(*first, delays=data.get("delays"), on=on)
        except (AgentsError, KeyError, TypeError) as error:
            raise UnreadableValue(f"Cannot read a stored retry policy: {error!r}") from error


def is_of_first_format(stored: dict[str, Any] | None) -> bool:
    return stored is None or (stored["attempts"] is not None and not {"on", "delays"} & {*stored})


@dataclass(frozen=True)
class _Named:
    """Stored classes are matched by name, so nothing is imported."""

    paths: tuple[str, ...]

    def __call__(self, error: BaseException) -> bool:
        return any(_path_of(cls) in self.paths for cls in type(error).__mro__)


def _path_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _read_when(when: Duration | datetime | None) -> timedelta | datetime | None:
    if isinstance(when, str) and (date := parsedate_tz(when[:100])) is not None:
        try:
            when = datetime(*date[:6], tzinfo=timezone(timedelta(seconds=date[9] or 0)))
        except ValueError as error:
            raise InvalidArgument(f"when {shown(when)} is not a date: {error}.") from None
    elif isinstance(when, str):
        when = parse_moment(when) or when
    if when is None:
        return None
    if isinstance(when, datetime):
        return to_utc(when)
    wait = to_timedelta(when, "when")
    return after(EPOCH, wait) if wait.total_seconds() >= LEAST_TIMESTAMP else wait


def _check_delays(delays: object) -> tuple[timedelta, ...]:
    if not isinstance(delays, list | tuple | range):
        raise InvalidType(f"delays must be a list of durations, not {type_name(delays)}.")
    if not 1 <= len(delays) <= MOST_DELAYS:
        raise InvalidArgument(f"delays must have from 1 to {MOST_DELAYS:,} durations.")
    return tuple(to_timedelta(one, f"delays[{index}]") for index, one in enumerate(delays))


def _check_on(on: Any) -> Any:
    if callable(on) and not isinstance(on, type) and not iscoroutinefunction(on):
        return on
    classes = tuple(on) if isinstance(on, tuple | list | set | frozenset) else (on,)
    for one in classes:
        if not isinstance(one, type) or not issubclass(one, BaseException):
            raise InvalidType(
                "on must be an exception class, a tuple of them, or a plain function of the "
                f"error, not {shown(one)}."
            )
    return classes


def _check_attempts(attempts: object) -> int | None:
    if attempts is None:
        return None
    if isinstance(attempts, bool) or not isinstance(attempts, int):
        raise InvalidType(f"attempts must be an integer or None, not {type_name(attempts)}.")
    if not 1 <= attempts <= MAX_ATTEMPTS:
        raise InvalidArgument(
            f"attempts must be from 1 to {MAX_ATTEMPTS:,}. "
            "It counts the first try, so 1 means no retry."
        )
    return int(attempts)


def _check_backoff(backoff: object) -> str:
    choices = '"exponential", "linear" or "constant"'
    if not isinstance(backoff, str):
        raise InvalidType(f"backoff must be {choices}, not {type_name(backoff)}.")
    name = backoff.strip().lower()
    if name not in get_args(Backoff):
        guess = suggest(name, get_args(Backoff))
        raise InvalidArgument(f"backoff must be {choices}, not {quoted(backoff)}.{guess}")
    return name
