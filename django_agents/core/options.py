"""Checks for the options that agents, schedules, workflows and fibers share."""

import enum
import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import islice
from typing import Any, Final, Literal, TypeAlias, TypeVar

from django_agents.core.durations import Duration, refuse_ambiguous, to_timedelta
from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded
from django_agents.core.moments import after, parse_moment, to_utc
from django_agents.core.names import check_name, shown, suggest
from django_agents.core.retry import Retry


class _Inherit(enum.Enum):
    INHERIT = "inherit"

    def __repr__(self) -> str:
        return "INHERIT"


# `timeout=None` means no limit, so leaving it out needs a value of its own.
INHERIT: Final = _Inherit.INHERIT
Timeout: TypeAlias = Duration | Literal[_Inherit.INHERIT] | None


def check_period(value: Duration, what: str) -> timedelta:
    period = to_timedelta(value, what)
    if not period:
        raise InvalidArgument(f"{what} must be longer than zero.")
    return period


def check_timeout(value: Duration | None, what: str = "timeout") -> float | None:
    """A time limit in seconds, or None for no limit."""
    return None if value is None else check_period(value, what).total_seconds()


def check_time(
    limit: Duration | datetime | None, what: str = "timeout"
) -> timedelta | datetime | None:
    """A duration or a point in time."""
    if isinstance(limit, str):
        limit = parse_moment(limit) or limit
    if limit is None:
        return None
    return to_utc(limit) if isinstance(limit, datetime) else to_timedelta(limit, what)


End: TypeAlias = datetime | date | Duration


def check_end(
    value: End | None, what: str, tz: str | tzinfo | None = None
) -> timedelta | datetime | None:
    """When something ends: after a duration, or at a time. A date means its midnight."""
    if isinstance(value, str):
        if re.fullmatch(r"\s*20\d\d(\d{4})?\s*", value):
            raise InvalidArgument(
                f'{what} {shown(value)} could be seconds or a date. Write it like "90s" or '
                '"2030-12-31".'
            )
        value = parse_moment(value) or value
    if isinstance(value, date):
        return to_utc(
            value if isinstance(value, datetime) else datetime.combine(value, time.min), tz
        )
    try:
        return None if value is None else check_period(value, what)
    except InvalidArgument as error:
        raise type(error)(f'{error} It can also be a date, such as "2030-12-31".') from None
    except InvalidType:
        raise InvalidType(
            f'{what} must be a duration such as "10 minutes" or a datetime, not {shown(value)}.'
        ) from None


def end_from(start: datetime, end: timedelta | datetime | None) -> datetime | None:
    return after(start, end) if isinstance(end, timedelta) else end


def check_if_exists(value: object, key: object) -> str | None:
    if value is None:
        return None
    choice = check_choice(value, ["keep", "replace"], "if_exists")
    if key is None:
        raise InvalidArgument("if_exists says what to do when a key is in use, so give a key too.")
    return choice


def check_retry(value: object, what: str = "retry") -> Retry:
    if not isinstance(value, Retry):
        raise InvalidType(f"{what} must be a Retry, such as Retry(attempts=5), not {shown(value)}.")
    return value


def check_count(value: object, what: str, least: int = 1, most: int = 1_000_000) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidType(f"{what} must be a whole number, not {shown(value)}.")
    if not least <= value <= most:
        raise InvalidArgument(f"{what} must be from {least:,} to {most:,}, not {shown(value)}.")
    return int(value)


def check_flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidType(f"{what} must be True or False, not {shown(value)}.")
    return value


def check_priority(value: object, what: str = "priority") -> int:
    return check_count(value, what, -100, 100)


def check_choice(value: object, choices: list[str], what: str) -> str:
    """One of `choices`, in any letter case."""
    choice = value.strip().lower() if isinstance(value, str) else None
    if choice is None or choice not in choices:
        hint = suggest(choice or "", choices)
        raise InvalidArgument(
            f"{what} must be one of {', '.join(choices)}, not {shown(value)}.{hint}"
        )
    return choice


def check_choices(value: object, choices: list[str], what: str) -> list[str]:
    """One of `choices`, or several."""
    several = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return [check_choice(one, choices, what) for one in several]


def check_work_defaults(cls: Any) -> None:
    """The class attributes that agents and workflows have in common."""
    check_retry(cls.retry, f"{cls.__name__}.retry")
    check_timeout(cls.timeout, f"{cls.__name__}.timeout")
    check_name(cls.queue_name, f"{cls.__name__}.queue_name")
    check_priority(cls.priority, f"{cls.__name__}.priority")
    check_flag(cls.isolate, f"{cls.__name__}.isolate")
    if cls.concurrency is not None:
        check_count(cls.concurrency, f"{cls.__name__}.concurrency")


def check_id(value: object, what: str) -> int:
    """The id of a row, as a number or as the digits that a URL or a form gives."""
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 100:
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidType(f"{what} must be an id, which is a whole number, not {shown(value)}.")
    return value


def id_to_find(value: object) -> int:
    """Text that is no number is an id that nothing has."""
    is_unknown = isinstance(value, str) and not (value.strip().isdecimal() and len(value) < 100)
    return 0 if is_unknown else check_id(value, "id")


T = TypeVar("T")


def listed(items: Iterable[T], most: int, what: str, advice: str) -> list[T]:
    taken = list(islice(items, most + 1))
    if len(taken) > most:
        raise LimitExceeded(f"{what} has more than the limit of {most:,} items. {advice}")
    return taken


# Retention periods by status. None keeps for ever.
Periods: TypeAlias = Mapping[str, timedelta | None]

STATUSES = ["complete", "errored", "terminated"]


def read_periods(value: Any, what: str, keys: list[str] = STATUSES) -> Periods:
    """A dict with some of `keys`; or one duration, or None, for all the statuses."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(STATUSES, _period(value, what))
    return {
        check_choice(key, keys, f"A key of {what}"): _period(period, f'{what}["{key}"]')
        for key, period in value.items()
    }


def _period(value: Any, what: str) -> timedelta | None:
    refuse_ambiguous(value, what, needs_unit=False)  # Seconds may come from the environment.
    return None if value is None else to_timedelta(value, what)
