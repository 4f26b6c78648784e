"""How often failed work is tried, and how long it waits in between."""

from dataclasses import dataclass
from datetime import timedelta
from random import SystemRandom
from typing import Any, Literal, Self, TypeAlias, get_args

from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import AgentsError, InvalidArgument, InvalidType, UnreadableValue
from django_agents.core.names import quoted, suggest, type_name

Backoff: TypeAlias = Literal["exponential", "linear", "constant"]

MAX_ATTEMPTS = 1_000_000_000

_TEN_MINUTES = timedelta(minutes=10)
# Doubling one microsecond this often passes every allowed max_delay.
_MOST_DOUBLINGS = 64
# It has no state for forked workers to share, or for `random.seed()` to synchronise.
_jitter = SystemRandom()


@dataclass(frozen=True, init=False)
class Retry:
    """A retry policy. `attempts` counts the first try.

    Left out, `max_delay` is 10 minutes, or `delay` if that is longer.
    """

    attempts: int
    delay: timedelta
    max_delay: timedelta
    backoff: Backoff

    def __init__(
        self,
        attempts: int = 3,
        delay: Duration = 1,
        max_delay: Duration = _TEN_MINUTES,
        backoff: Backoff = "exponential",
    ) -> None:
        first = to_timedelta(delay, "delay")
        longest = to_timedelta(max_delay, "max_delay")
        if first > longest and max_delay is not _TEN_MINUTES:
            raise InvalidArgument(
                f"delay ({first}) is longer than max_delay ({longest}). "
                "Raise max_delay, or leave it out."
            )
        object.__setattr__(self, "attempts", _check_attempts(attempts))
        object.__setattr__(self, "delay", first)
        object.__setattr__(self, "max_delay", max(first, longest))
        object.__setattr__(self, "backoff", _check_backoff(backoff))

    def delay_after(self, attempt: int) -> timedelta:
        """The wait after failed attempt 1, 2, ...: from half to all of the nominal delay."""
        if attempt < 1:
            raise InvalidArgument(f"Attempts are counted from 1, not {attempt}.")
        factor = {
            "exponential": 1 << min(attempt - 1, _MOST_DOUBLINGS),
            "linear": attempt,
            "constant": 1,
        }[self.backoff]
        tick = timedelta.resolution
        nominal = min(self.delay // tick * factor, self.max_delay // tick)
        return tick * _jitter.randint(nominal - nominal // 2, nominal)

    def to_json(self) -> dict[str, Any]:
        return {
            "attempts": self.attempts,
            "delay": self.delay.total_seconds(),
            "max_delay": self.max_delay.total_seconds(),
            "backoff": self.backoff,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        try:
            return cls(data["attempts"], data["delay"], data["max_delay"], data["backoff"])
        except (AgentsError, KeyError, TypeError) as error:
            raise UnreadableValue(f"Cannot read a stored retry policy: {error!r}") from error


def _check_attempts(attempts: object) -> int:
    if isinstance(attempts, bool) or not isinstance(attempts, int):
        raise InvalidType(f"attempts must be an integer, not {type_name(attempts)}.")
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
